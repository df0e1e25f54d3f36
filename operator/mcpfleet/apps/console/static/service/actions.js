// What can be done to a service as a whole.

import { request, useLoad, useTask } from "../lib/api.js";
import { latency } from "../lib/format.js";
import { fleet } from "../lib/feed.js";
import { go, pathOf } from "../lib/router.js";
import { IfKubeconfig } from "../lib/session.js";
import { html, useEffect, useState } from "../lib/view.js";
import {
  Button,
  Dialog,
  Failure,
  Icon,
  LinkButton,
  Managed,
  Message,
  Notice,
  STATES,
  once,
  toast,
} from "../lib/widgets.js";

const STEP_NAMES = { dns: "DNS", tls: "TLS" };

// For each action: what was asked for, and what to say in each state that shows it done.
const OUTCOMES = {
  suspend: ["disconnect", { disconnected: "Disconnected", disconnecting: "Disconnecting" }],
  resume: ["connect", { healthy: "Connected", initializing: "Connecting" }],
  restart: ["restart", { healthy: "Restarted", initializing: "Restarting" }],
  refresh: ["refresh the tools", { healthy: "Tools refreshed" }],
};

/** The message and its tone, from the service as it is after the action. */
function outcome(action, { state, reason, info }) {
  const [asked, done] = OUTCOMES[action];
  if (!info.live || (state === "healthy" && !info.up_to_date))
    return [`Asked the operator to ${asked}. It has not confirmed it.`, "warn"];
  if (done[state]) return [done[state], "good"];
  return [`Asked to ${asked}, but the state is ${STATES[state].label} (${reason}).`, "warn"];
}

const act = (service, action) => request("POST", `${pathOf(service)}/${action}`);

export function Actions({ service, onDone }) {
  const [dialog, setDialog] = useState(null);
  const close = () => setDialog(null);
  const { suspended } = service;
  const shared = { service, onDone };
  return html`<div class="buttons">
    ${!suspended && html`<${Button} icon="stethoscope" onClick=${() => setDialog("test")}>Test<//>`}
    <${IfKubeconfig}>
      ${!suspended && html`<${Action} ...${shared} action="restart" icon="rotate-cw">Restart<//>`}
      ${
        suspended
          ? html`<${Action} ...${shared} action="resume" icon="play">Connect<//>`
          : html`<${Action} ...${shared} action="suspend" icon="pause">Disconnect<//>`
      }
      <${LinkButton} icon="pencil" href="${pathOf(service)}/edit">Edit<//>
      <${Button} icon="trash" kind="quiet bad" onClick=${() => setDialog("delete")}>Delete<//>
    <//>
    ${dialog === "test" && html`<${TestDialog} service=${service} onClose=${close} />`}
    ${dialog === "delete" && html`<${DeleteDialog} service=${service} onClose=${close} />`}
  </div>`;
}

export function Action({ service, action, icon, onDone, children }) {
  const task = useTask(async () => {
    const after = await act(service, action);
    // Connecting clears spec.suspend, which is the one part of these actions that Git may hold.
    const reverted = action === "resume" && service.spec.suspend && service.manager;
    toast(...(reverted ? [`${service.manager} will disconnect it again`, "warn"] : outcome(action, after)));
    onDone();
  });
  const failed = task.error?.refused ? "That did not work" : "That may not have worked";
  return html`
    <${Button} icon=${icon} busy=${task.busy} onClick=${once(task.run)}>${children}<//>
    ${task.error && html`<${Dialog} title=${failed} onClose=${task.clear}><${Failure} error=${task.error} /><//>`}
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
  const { data: secrets = {} } = useLoad(`${pathOf(service)}/secrets`);
  const borrowers = fleet.use().rows.filter((row) => row.owner && pathOf(row.owner) === pathOf(service));
  const inUse = Object.entries(secrets).filter(([, { own, readers }]) => own && readers.length);
  const confirm = html`<${Button} type="submit" kind="danger" busy=${removal.busy}>Delete service<//>`;
  return html`<${Dialog} title="Delete ${service.name}?" onClose=${onClose} onSubmit=${removal.run} actions=${confirm}>
    <p>
      The agent <b><bdi>${service.agent}</bdi></b> loses its tools at once, and the credentials that were saved
      with it are deleted, unless another service uses them. This cannot be undone.
    </p>
    ${
      borrowers.length > 0 &&
      html`<${Notice} tone="warn" icon="share-2" title="Its borrowers lose their tools too">
        <p>${borrowers.map((row) => `${row.agent}/${row.name}`).join(", ")}</p>
      <//>`
    }
    ${inUse.map(
      ([name, { readers }]) => html`<${Notice} tone="warn" icon="lock" title="The Secret ${name} stays">
        It is also used by ${readers.join(", ")}.
      <//>`,
    )}
    <${Managed} by=${service.manager}>will create it again. Remove it from Git instead.<//>
    <${Failure} title=${!removal.error?.refused && "It may have been deleted"} error=${removal.error} />
  <//>`;
}
