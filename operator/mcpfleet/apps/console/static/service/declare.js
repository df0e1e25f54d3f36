// Tools declared by hand, for a server whose own list cannot be used.

import { request, useTask } from "../lib/api.js";
import { pretty } from "../lib/format.js";
import { pathOf } from "../lib/router.js";
import { html, useState } from "../lib/view.js";
import { Button, Dialog, Field, Managed, toast } from "../lib/widgets.js";

const EXAMPLE = { name: "search", description: "What it does", inputSchema: { type: "object" } };

function draft({ spec }, tools) {
  const own = new Map(spec.tools?.overrides?.map((override) => [override.rename, override.name]));
  const served = tools.map(({ name, description, inputSchema }) => ({
    name: own.get(name) ?? name,
    description,
    inputSchema,
  }));
  return pretty(spec.tools?.declared ?? (served.length ? served : [EXAMPLE]));
}

export function DeclareDialog({ service, tools, onDone, onClose }) {
  const [version] = useState(service.version);
  const [typed, setTyped] = useState(() => draft(service, tools));
  const saving = useTask(async (declared) => {
    await request("PUT", `${pathOf(service)}/declared`, { version, tools: declared });
    toast(declared === null ? "Using the server's own list" : "Tools declared");
    onDone();
    onClose();
  });
  const actions = html`
    ${service.spec.tools?.declared && html`<${Button} onClick=${() => saving.run(null)}>Use the server's list<//>`}
    <${Button} type="submit" kind="primary" busy=${saving.busy}>Declare<//>
  `;
  const hint =
    "A JSON list, served in place of the server's own. Each has a name, and may have a description and an inputSchema.";
  return html`<${Dialog} wide title="Declare tools by hand" onClose=${onClose}
    onSubmit=${() => saving.run(typed)} actions=${actions}>
    <${Managed} by=${service.manager} />
    <${Field} label="Tools" hint=${hint} error=${saving.error?.message}>
      ${(control) => html`<textarea ...${control} class="mono tall" spellcheck=${false} value=${typed}
        onInput=${(event) => setTyped(event.target.value)} />`}
    <//>
  <//>`;
}
