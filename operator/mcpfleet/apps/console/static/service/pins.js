// Reviewing tools and pinning them. What is approved is the digest of what was shown.

import { request, useLoad, useTask } from "../lib/api.js";
import { counted, pretty, revealed } from "../lib/format.js";
import { pathOf } from "../lib/router.js";
import { html, useState } from "../lib/view.js";
import { Button, Code, Dialog, Failure, Managed, Message, Missing, Notice, Tag, toast } from "../lib/widgets.js";

export function Drift({ service, onDone }) {
  const [open, setOpen] = useState(false);
  const { message } = service.info.conditions.find((each) => each.type === "ToolsDrifted");
  const review = service.pinned && html`<${Button} onClick=${() => setOpen(true)}>Review changes<//>`;
  return html`
    <${Notice} tone="warn" icon="shield-exclamation-point" title="Some tools are withheld" action=${review}>
      <${Message}>${message}<//>
    <//>
    ${open && html`<${PinDialog} service=${service} onDone=${onDone} onClose=${() => setOpen(false)} />`}
  `;
}

export function PinDialog({ service, onDone, onClose }) {
  const [{ version, spec }] = useState(service);
  const { data: offered, error } = useLoad(`${pathOf(service)}/offered`);
  const saving = useTask(async () => {
    const pins = Object.fromEntries(offered.map((tool) => [tool.name, tool.digest]));
    await request("PUT", `${pathOf(service)}/pins`, { version, pins });
    toast(`Pinned ${counted(offered.length, "tool")}`);
    onDone();
    onClose();
  });
  const pinned = new Map(Object.entries(spec.tools?.pins ?? {}));
  const fresh = offered?.filter((tool) => pinned.get(tool.name) !== tool.digest) ?? [];
  const approve =
    fresh.length > 0 &&
    html`<${Button} type="submit" kind="primary" busy=${saving.busy}>Approve ${counted(fresh.length, "tool")}<//>`;
  return html`<${Dialog} wide title="Review and pin tools" onClose=${onClose}
    onSubmit=${approve && saving.run} actions=${approve}>
    <p>A model follows whatever a definition says.
      Once tools are pinned, a new or changed one is withheld until it is approved.</p>
    ${approve &&
    html`<${Managed} by=${service.manager}>may revert these pins. Commit the patch from mcpfleet pin instead.<//>`}
    <${Failure} error=${saving.error} />
    ${!offered && html`<${Missing} error=${error} what="its tools" />`}
    ${offered && !approve && html`<${Notice} tone="good">There is nothing new to approve.<//>`}
    ${fresh.map(
      (tool) => html`<div>
        <h3 class="standing"><code>${revealed(tool.name)}</code>
          <${Tag} tone="warn">${pinned.has(tool.name) ? "Changed" : "New"}<//></h3>
        <${Code} label="the definition">${revealed(pretty(tool.definition))}<//>
      </div>`,
    )}
  <//>`;
}
