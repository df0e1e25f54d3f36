// Tools declared by hand, for a server whose own list cannot be used.

import { request, useLoad, useTask } from "../lib/api.js";
import { pathOf } from "../lib/router.js";
import { html, useKept } from "../lib/view.js";
import { Button, Dialog, Field, Managed, Missing, Notice, toast } from "../lib/widgets.js";

const HINT = "A JSON list of MCP tool definitions, served in place of the server's own. Each needs at least a name.";

/** Escape keeps what was typed for the next time. Cancel discards it. */
export function DeclareDialog({ service, onDone, onClose }) {
  const path = `${pathOf(service)}/declared`;
  const { data: stored, error } = useLoad(path, { version: service.state });
  const [typed, setTyped] = useKept(`declared ${service.uid}`, null);
  const draft = typed ?? stored;
  const discard = () => (setTyped(null), onClose());
  const saving = useTask(async (tools) => {
    await request("PUT", path, { version: draft.version, tools }).catch((refusal) => {
      if (refusal.version) setTyped({ ...draft, version: refusal.version });
      throw refusal;
    });
    toast(tools === null ? "Using the server's own list" : "Tools declared");
    onDone();
    discard();
  });
  const actions = html`
    ${service.spec.tools?.declared && html`<${Button} onClick=${() => saving.run(null)}>Use the server's list<//>`}
    <${Button} type="submit" kind="primary" busy=${saving.busy}>Declare<//>
  `;
  return html`<${Dialog} wide title="Declare tools by hand" onClose=${onClose} onCancel=${discard}
    onSubmit=${() => draft && saving.run(draft.text)} actions=${draft && actions}>
    <${Managed} by=${service.manager} />
    ${service.pinned && html`<${Notice} icon="pin">A tool that you add or change is withheld until you approve it.<//>`}
    ${
      draft
        ? html`<${Field} label="Tools" hint=${HINT} error=${saving.error?.message}>
          ${(control) => html`<textarea ...${control} class="mono tall" spellcheck=${false} value=${draft.text}
            onInput=${(event) => setTyped({ ...draft, text: event.target.value })} />`}
        <//>`
        : html`<${Missing} error=${error} what="its tools" />`
    }
  <//>`;
}
