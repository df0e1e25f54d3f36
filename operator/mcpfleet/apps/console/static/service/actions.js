// What can be done to a service as a whole.

import { request, useTask } from "../lib/api.js";
import { latency } from "../lib/format.js";
import { go, pathOf } from "../lib/router.js";
import { html, useEffect, useState } from "../lib/view.js";
import { Button, Dialog, Failure, Icon, LinkButton, Managed, Message, Notice, toast } from "../lib/widgets.js";

const STEP_NAMES = { dns: "DNS", tls: "TLS" };

const act = (service, action) => request("POST", `${pathOf(service)}/${action}`);

export function Actions({ service, onDone }) {
  const [dialog, setDialog] = useState(null);
  const close = () => setDialog(null);
  const suspended = service.state.startsWith("disconnect");
  const shared = { service, onDone };
  return html`<div class="buttons">
    <${Button} icon="stethoscope" onClick=${() => setDialog("test")}>Test<//>
    ${!suspended && html`<${Action} ...${shared} action="restart" icon="rotate-cw" done="Restarting">Restart<//>`}
    ${
      suspended
        ? html`<${Action} ...${shared} action="resume" icon="play" done="Connecting">Connect<//>`
        : html`<${Action} ...${shared} action="suspend" icon="pause" done="Disconnected">Disconnect<//>`
    }
    <${LinkButton} icon="pencil" href="${pathOf(service)}/edit">Edit<//>
    <${Button} icon="trash" kind="quiet bad" onClick=${() => setDialog("delete")}>Delete<//>
    ${dialog === "test" && html`<${TestDialog} service=${service} onClose=${close} />`}
    ${dialog === "delete" && html`<${DeleteDialog} service=${service} onClose=${close} />`}
  </div>`;
}

export function Action({ service, action, icon, done, onDone, children }) {
  const task = useTask(async () => {
    await act(service, action);
    // Connecting clears spec.suspend, which is the one part of these actions that Git may hold.
    const reverted = action === "resume" && service.spec.suspend && service.manager;
    toast(reverted ? `Connecting, until ${service.manager} sets suspend again` : done, reverted ? "warn" : "good");
    onDone();
  });
  return html`
    <${Button} icon=${icon} busy=${task.busy} onClick=${task.run}>${children}<//>
    ${task.error && html`<${Dialog} title="That did not work" onClose=${task.clear}><${Failure} error=${task.error} /><//>`}
  `;
}

function TestDialog({ service, onClose }) {
  const test = useTask(() => act(service, "check"));
  useEffect(() => void test.run(), []);
  const again = html`<${Button} busy=${test.busy} onClick=${test.run}>Test again<//>`;
  return html`<${Dialog} title="Connection test" onClose=${onClose} actions=${again}>
    <${Failure} error=${test.error} />
    ${test.busy && html`<p aria-busy="true">Connecting…</p>`}
    ${
      test.data &&
      html`
      <${Notice} tone=${test.data.ok ? "good" : "bad"}
        title=${test.data.ok ? "The connection works" : "The connection fails"} />
      <ol class="steps">${test.data.steps.map((step) => html`<${Step} ...${step} />`)}</ol>
    `
    }
  <//>`;
}

function Step({ name, ok, detail, ms }) {
  const [tone, icon, verdict] =
    ok === null ? ["none", "circle-minus", "Skipped"] : ok ? ["good", "check", "Passed"] : ["bad", "x", "Failed"];
  return html`<li class=${tone}>
    <span role="img" aria-label=${verdict}><${Icon} name=${icon} /></span>
    <strong>${STEP_NAMES[name] ?? name}</strong>
    <span><${Message}>${detail || verdict}<//></span>
    <small>${latency(ms)}</small>
  </li>`;
}

function DeleteDialog({ service, onClose }) {
  const removal = useTask(async () => {
    await act(service, "remove");
    toast(`Deleted ${service.name}`);
    go("/");
  });
  const confirm = html`<${Button} type="submit" kind="danger" busy=${removal.busy}>Delete service<//>`;
  return html`<${Dialog} title="Delete ${service.name}?" onClose=${onClose} onSubmit=${removal.run} actions=${confirm}>
    <p>
      The agent <b><bdi>${service.agent}</bdi></b> loses its tools at once, and the credentials that were saved
      with it are deleted. This cannot be undone.
    </p>
    <${Managed} by=${service.manager}>will create it again. Remove it from Git instead.<//>
    <${Failure} error=${removal.error} />
  <//>`;
}
