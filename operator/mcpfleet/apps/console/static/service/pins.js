// Reviewing tools and pinning them. What is approved is the digest of what was shown.

import { request, useLoad, useTask } from "../lib/api.js";
import { Diff } from "../lib/diff.js";
import { counted, revealed } from "../lib/format.js";
import { pathOf } from "../lib/router.js";
import { IfKubeconfig } from "../lib/session.js";
import { html, useReducer, useRef } from "../lib/view.js";
import { Button, Dialog, Failure, Managed, Message, Missing, Notice, Tag, once, toast } from "../lib/widgets.js";

const CHANGES = { changed: ["warn", "Changed"], new: ["warn", "New"], gone: ["plain", "Gone"] };

export function Drift({ service, onReview }) {
  const { message } = service.info.conditions.find((each) => each.type === "ToolsDrifted");
  const review = service.pinned && html`<${IfKubeconfig}><${Button} onClick=${onReview}>Review changes<//><//>`;
  return html`<${Notice} tone="warn" icon="shield-exclamation-point" title="Some tools are withheld" action=${review}>
    <${Message}>${message}<//>
  <//>`;
}

export function PinDialog({ service, onDone, onClose }) {
  const path = `${pathOf(service)}/pins`;
  const [loads, reload] = useReducer((count) => count + 1, 0);
  const { data: tools, error } = useLoad(path, { version: loads });
  const list = useRef(null);
  const saving = useTask(async (method, body, done, closes) => {
    await request(method, path, body).finally(reload);
    toast(done);
    onDone();
    if (closes) onClose();
    else list.current?.focus({ preventScroll: true }); // The button that was pressed is about to go.
  });
  const approve = (some, closes) => {
    const digests = Object.fromEntries(some.map((tool) => [tool.name, tool.digest]));
    saving.run("PUT", { approve: digests }, `Approved ${counted(some.length, "tool")}`, closes);
  };
  const withdraw = ({ name }) => saving.run("PUT", { withdraw: [name] }, `Removed the pin of ${revealed(name)}`);
  const having = (...changes) => changes.flatMap((change) => tools?.filter((tool) => tool.change === change) ?? []);
  const [fresh, approved] = [having("changed", "new"), having("unchanged")];
  const unpin = () => saving.run("DELETE", undefined, "Unpinned: every tool is served", true);
  const actions = html`
    ${service.pinned && html`<${Button} kind="quiet bad" onClick=${unpin}>Unpin all tools<//>`}
    ${
      fresh.length > 0 &&
      html`<${Button} type="submit" kind="primary" busy=${saving.busy}>
      Approve ${counted(fresh.length, "tool")}
    <//>`
    }
  `;
  const button = (verb, tool, act) =>
    html`<${Button} aria-label="${verb} ${revealed(tool.name)}" onClick=${once(act)}>${verb}<//>`;
  return html`<${Dialog} wide title="Review and pin tools" onClose=${onClose}
    onSubmit=${fresh.length > 0 && (() => approve(fresh, true))} actions=${actions}>
    <p tabindex="-1" ref=${list}>A model follows whatever a definition says.
      Once tools are pinned, a new or changed one is withheld until it is approved.</p>
    <${Managed} by=${service.manager}>may revert these pins. Commit the patch from mcpfleet pin instead.<//>
    <${Failure} error=${saving.error} />
    ${!tools && html`<${Missing} error=${error} what="its tools" />`}
    ${tools && !fresh.length && html`<${Notice} tone="good">There is nothing new to approve.<//>`}
    ${fresh.map((tool) => html`<${Change} key=${tool.name} tool=${tool}>${button("Approve", tool, () => approve([tool]))}<//>`)}
    ${having("gone").map(
      (tool) => html`<${Change} key=${tool.name} tool=${tool}>${button("Remove pin", tool, () => withdraw(tool))}<//>`,
    )}
    ${
      approved.length > 0 &&
      html`<details>
        <summary>${counted(approved.length, "approved tool")}</summary>
        ${approved.map(
          (tool) => html`<header class="review" key=${tool.name}>
            <code>${revealed(tool.name)}</code>${button("Withhold", tool, () => withdraw(tool))}
          </header>`,
        )}
      </details>`
    }
  <//>`;
}

function Change({ tool: { name, change, compared, lines }, children }) {
  const [tone, title] = CHANGES[change];
  return html`<section aria-label=${revealed(name)}>
    <header class="review">
      <h3 class="standing"><code>${revealed(name)}</code><${Tag} tone=${tone}>${title}<//></h3>
      ${children}
    </header>
    ${change === "changed" && !compared && html`<small>The approved definition was not kept. Read all of this one.</small>`}
    ${lines.length > 0 && html`<${Diff} label="the definition" lines=${lines} />`}
  </section>`;
}
