// A server's tools, prompts and resources. Everything in them is the server's word, and may have any shape.

import { useLoad } from "../lib/api.js";
import { pretty, text } from "../lib/format.js";
import { param, pathOf, withParams } from "../lib/router.js";
import { html, useState } from "../lib/view.js";
import { Button, Code, Contained, Empty, Missing, Notice, Tag } from "../lib/widgets.js";
import { Action } from "./actions.js";
import { CallForm } from "./call.js";
import { DeclareDialog } from "./declare.js";
import { PinDialog } from "./pins.js";

const LONGEST_LIST = 200;

const useCatalogue = (service, kind, version) => useLoad(`${pathOf(service)}/catalogue/${kind}`, { version });

export function Tools({ service, version, onDone }) {
  const loaded = useCatalogue(service, "tools", version);
  const [dialog, setDialog] = useState(null);
  const shared = { service, onDone, onClose: () => setDialog(null) };
  return html`
    <div class="buttons toolbar">
      <${Action} ...${shared} action="refresh" icon="refresh-cw" done="Tools refreshed">Refresh tools<//>
      ${!service.owner && html`<${Button} icon="list-plus" onClick=${() => setDialog("declare")}>Declare by hand<//>`}
      <${Button} icon="pin" onClick=${() => setDialog("pin")}>${service.pinned ? "Review pins" : "Pin tools"}<//>
    </div>
    ${service.spec.tools?.declared &&
    html`<${Notice}>These tools are declared by hand. The server's own list is not read.<//>`}
    <${Browser} service=${service} kind="tools" loaded=${loaded} Detail=${Tool} />
    ${dialog === "declare" && html`<${DeclareDialog} ...${shared} tools=${loaded.data ?? []} />`}
    ${dialog === "pin" && html`<${PinDialog} ...${shared} />`}
  `;
}

export const Prompts = ({ service, version }) =>
  html`<${Browser} service=${service} kind="prompts"
    loaded=${useCatalogue(service, "prompts", version)} Detail=${Prompt} />`;

export const Resources = ({ service, version }) =>
  html`<${Browser} service=${service} kind="resources"
    loaded=${useCatalogue(service, "resources", version)} Detail=${Resource} />`;

/** A list to search, beside the chosen item. */
function Browser({ service, kind, loaded: { data: items, error }, Detail }) {
  const [search, setSearch] = useState("");
  if (!items) return html`<${Missing} error=${error} what="its ${kind}" />`;
  if (!items.length) {
    const cause = ["healthy", "warning"].includes(service.state)
      ? "The server offers none, or none that this service lets through."
      : `None are served while the service is ${service.state}.`;
    return html`<${Empty} icon="info" title="No ${kind}"><p>${cause}</p><//>`;
  }
  const keyOf = (item) => text(kind === "resources" ? (item.uri ?? item.uriTemplate) : item.name);
  const chosen = items.find((item) => keyOf(item) === param("item")) ?? items[0];
  const found = items.filter((item) =>
    `${keyOf(item)} ${text(item.name)} ${text(item.description)}`.toLowerCase().includes(search.toLowerCase()),
  );
  return html`<div class="browser">
    <nav class="card flush" aria-label="The ${kind}">
      <input type="search" aria-label="Search ${kind}" placeholder="Search ${kind}" value=${search}
        onInput=${(event) => setSearch(event.target.value)} />
      <ul>
        ${found.slice(0, LONGEST_LIST).map(
          (item) => html`<li key=${keyOf(item)}>
            <a href=${withParams({ item: keyOf(item) })} aria-current=${item === chosen ? "true" : null}>
              <b>${text(item.name)}</b> <small>${text(item.description).slice(0, 200)}</small>
            </a>
          </li>`,
        )}
      </ul>
      ${found.length > LONGEST_LIST && html`<small>Search to find the other ${found.length - LONGEST_LIST}.</small>`}
      ${!found.length && html`<small>Nothing matches.</small>`}
    </nav>
    <section class="card stack" key=${keyOf(chosen)}>
      <header><h2><code>${keyOf(chosen)}</code></h2><small>${text(chosen.title)}</small></header>
      ${chosen.description && html`<p class="prose">${text(chosen.description)}</p>`}
      <${Contained}><${Detail} service=${service} item=${chosen} /><//>
      <details>
        <summary>${kind === "tools" ? "Schema and definition" : "Definition"}</summary>
        <${Code} label="the definition">${pretty(chosen)}<//>
      </details>
    </section>
  </div>`;
}

function Tool({ service, item }) {
  const { readOnlyHint, destructiveHint } = item.annotations ?? {};
  return html`
    ${readOnlyHint === true && html`<p><${Tag}>Says it only reads<//></p>`}
    ${readOnlyHint !== true && destructiveHint === true && html`<p><${Tag} tone="warn">Says it may destroy data<//></p>`}
    <${CallForm} key=${JSON.stringify(item.inputSchema)} service=${service} tool=${item} />
  `;
}

const Prompt = ({ item }) =>
  Array.isArray(item.arguments) &&
  html`<dl class="facts">
    ${item.arguments.map(
      (argument) => html`<div>
        <dt><code>${text(argument?.name)}</code></dt>
        <dd>${text(argument?.description)} <small>${argument?.required ? "required" : "optional"}</small></dd>
      </div>`,
    )}
  </dl>`;

const Resource = ({ item }) => html`<p class="standing">
  <b>${text(item.name)}</b>
  ${item.mimeType && html`<${Tag}>${text(item.mimeType)}<//>`}
  ${item.uriTemplate && html`<${Tag}>Template<//>`}
</p>`;
