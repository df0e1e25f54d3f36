// A server's tools, prompts and resources. Everything in them is the server's word, and may have any shape.

import { useLoad } from "../lib/api.js";
import { pretty, text } from "../lib/format.js";
import { param, pathOf, withParams } from "../lib/router.js";
import { naturally } from "../lib/search.js";
import { IfKubeconfig } from "../lib/session.js";
import { html, kept, useMemo, useState } from "../lib/view.js";
import { Button, Code, Contained, Empty, Missing, Notice, STATES, Tag } from "../lib/widgets.js";
import { Action } from "./actions.js";
import { CallForm } from "./call.js";
import { DeclareDialog } from "./declare.js";
import { expand, schemaOf } from "./template.js";

const LONGEST_LIST = 200;
const POLL_MS = 3000;

export function Tools({ service, version, onDone, onReview }) {
  const [declaring, setDeclaring] = useState(false);
  const shared = { service, onDone };
  const mayDeclare = !service.owner && !service.className;
  return html`
    <${IfKubeconfig}>
      <div class="buttons toolbar">
        ${!service.suspended && html`<${Action} ...${shared} action="refresh" icon="refresh-cw">Refresh tools<//>`}
        ${mayDeclare && html`<${Button} icon="list-plus" onClick=${() => setDeclaring(true)}>Declare by hand<//>`}
        <${Button} icon="pin" onClick=${onReview}>${service.pinned ? "Review pins" : "Pin tools"}<//>
      </div>
    <//>
    ${
      service.spec.tools?.declared &&
      html`<${Notice}>These tools are declared by hand. The server's own list is not read.<//>`
    }
    <${Browser} service=${service} version=${version} kind="tools" Detail=${Tool} />
    ${declaring && html`<${DeclareDialog} ...${shared} onClose=${() => setDeclaring(false)} />`}
  `;
}

export const Prompts = (props) => html`<${Browser} ...${props} kind="prompts" Detail=${Prompt} />`;

export const Resources = (props) => html`<${Browser} ...${props} kind="resources" Detail=${Resource} />`;

/** A list to search, beside the chosen item. An item that goes away is never replaced by another. */
function Browser({ service, version, kind, Detail }) {
  const { data, error } = useLoad(`${pathOf(service)}/catalogue/${kind}`, { version, every: POLL_MS });
  const items = useMemo(() => data?.toSorted((a, b) => naturally(text(a.name), text(b.name))), [data]);
  const [search, setSearch] = useState("");
  if (!items) return html`<${Missing} error=${error} what="its ${kind}" />`;
  if (!items.length) {
    const cause = ["healthy", "warning"].includes(service.state)
      ? "The server offers none, or none that this service lets through."
      : `None are served while the state is ${STATES[service.state].label}.`;
    return html`<${Empty} icon="info" title="No ${kind}"><p>${cause}</p><//>`;
  }
  const keyOf = (item) => text(kind === "resources" ? (item.uri ?? item.uriTemplate) : item.name);
  const lastChosen = kept(`chosen ${service.uid} ${kind}`, null);
  const key = param("item") || (lastChosen.get() ?? keyOf(items[0]));
  lastChosen.set(key);
  const chosen = items.find((item) => keyOf(item) === key);
  const found = items.filter((item) =>
    `${keyOf(item)} ${text(item.name)} ${text(item.description)}`.toLowerCase().includes(search.toLowerCase()),
  );
  return html`<div class="browser">
    <nav class="card flush" aria-label="The ${kind}">
      <input type="search" aria-label="Search ${kind}" placeholder="Search ${kind}" value=${search}
        onInput=${(event) => setSearch(event.target.value)} />
      <ul>
        ${found.slice(0, LONGEST_LIST).map(
          (item) => html`<${Entry} key=${keyOf(item)} name=${keyOf(item)} item=${item} chosen=${item === chosen} />`,
        )}
      </ul>
      ${found.length > LONGEST_LIST && html`<small>Search to find the other ${found.length - LONGEST_LIST}.</small>`}
      ${!found.length && html`<small>Nothing matches.</small>`}
    </nav>
    ${
      chosen
        ? html`<${Item} key=${key} name=${key} item=${chosen} Detail=${Detail} id="${service.uid} ${kind} ${key}"
          path=${pathOf(service)} aside=${text(chosen.title)} />`
        : html`<${Empty} icon="search" title="${key} is not served">
          <p>It was withheld or removed. What you typed for it is kept.</p>
        <//>`
    }
  </div>`;
}

export const Entry = ({ name, item, chosen }) => html`<li>
  <a href=${withParams({ item: name })} aria-current=${chosen ? "true" : null}>
    <b>${text(item.name)}</b> <small>${text(item.description).slice(0, 200)}</small>
  </a>
</li>`;

/** `path` is that of the item's service. Its input and result are kept under `id`. */
export const Item = ({ name, item, Detail, id, path, aside }) => html`<section class="card stack">
  <header><h2><code>${name}</code></h2><small>${aside}</small></header>
  ${item.description && html`<p class="prose">${text(item.description)}</p>`}
  <${Contained}><${Detail} id=${id} path=${path} item=${item} /><//>
  <details>
    <summary>${Detail === Tool ? "Schema and definition" : "Definition"}</summary>
    <${Code} label="the definition">${pretty(item)}<//>
  </details>
</section>`;

export function Tool({ id, path, item }) {
  const { readOnlyHint, destructiveHint } = item.annotations ?? {};
  return html`
    ${readOnlyHint === true && html`<p><${Tag}>Says it only reads<//></p>`}
    ${readOnlyHint !== true && destructiveHint === true && html`<p><${Tag} tone="warn">Says it may destroy data<//></p>`}
    <${CallForm} isTool id=${id} schema=${item.inputSchema} verb="Call tool" path="${path}/call"
      bodyFor=${(args) => ({ name: item.name, arguments: args })} />
  `;
}

function Prompt({ id, path, item }) {
  const wanted = Array.isArray(item.arguments) ? item.arguments.filter(Boolean) : [];
  const schema = {
    properties: Object.fromEntries(
      wanted.map(({ name, description }) => [text(name), { type: "string", description }]),
    ),
    required: wanted.filter((each) => each.required).map((each) => text(each.name)),
  };
  return html`<${CallForm} id=${id} schema=${schema} verb="Get prompt" path="${path}/prompt"
    bodyFor=${(args) => ({ name: item.name, arguments: args })} />`;
}

function Resource({ id, path, item }) {
  const template = item.uri === undefined ? text(item.uriTemplate) : "";
  return html`
    <p class="standing">
      <b>${text(item.name)}</b>
      ${item.mimeType && html`<${Tag}>${text(item.mimeType)}<//>`}
      ${template && html`<${Tag}>Template<//>`}
    </p>
    <${CallForm} id=${id} schema=${schemaOf(template)} verb="Read resource" path="${path}/resource"
      bodyFor=${(args) => ({ name: item.uri ?? expand(template, JSON.parse(args)) })} />
  `;
}
