// The calls that wait for a person's approval.

import { request, useLoad, useTask } from "../lib/api.js";
import { agentOf, fleet } from "../lib/feed.js";
import { revealed } from "../lib/format.js";
import { pathOf } from "../lib/router.js";
import { html, shared, useEffect, useState } from "../lib/view.js";
import { Button, Code, Countdown, Dialog, Empty, Facts, Failure, Field, Missing } from "../lib/widgets.js";
import { Notice, Tag, Time, once, toast, useTitle } from "../lib/widgets.js";
import { subjects } from "../service/access.js";

const POLL_MS = 3000;
const PHASES = {
  Pending: { tone: "busy", icon: "circle-dashed" },
  Approved: { tone: "good", icon: "circle-check" },
  Denied: { tone: "bad", icon: "circle-x" },
};

const latest = shared({});
const decisions = shared(0);

/** The bar's link. It is always there, so it does the polling for the page too. */
export function ApprovalsTitle() {
  const version = `${decisions.use()} ${fleet.use().loading}`;
  const loaded = useLoad("/approvals", { every: POLL_MS, longest: POLL_MS, version }); // A caller is waiting.
  useEffect(() => latest.set(loaded), [loaded.data, loaded.error]);
  const count = loaded.data?.approvals.filter((each) => each.may_decide).length;
  return html`Approvals${count > 0 && html` <span class="count" title="Waiting for you">${count}</span>`}`;
}

export function ApprovalsPage() {
  useTitle("Approvals");
  const { data, error } = latest.use();
  // The dialog keeps the approval that was on the screen, whatever the list does meanwhile.
  const [deciding, setDeciding] = useState(null);
  if (!data) return html`<${Missing} error=${error} what="approvals" />`;
  const faults = Object.entries(data.faults);
  return html`<div class="narrow">
    <header class="heading">
      <div><h1>Approvals</h1><p>Calls that you may approve, and your own that need approval.</p></div>
    </header>
    ${error && html`<${Notice} tone="warn" title="This page is not updating">${error.message}<//>`}
    ${faults.map(
      ([namespace, message]) =>
        html`<${Notice} tone="warn" title="Cannot read the approvals of ${agentOf(namespace)}"><p>${message}</p><//>`,
    )}
    ${data.approvals.map((each) => html`<${Approval} key=${each.uid} approval=${each} onDecide=${setDeciding} />`)}
    ${
      !data.approvals.length &&
      !faults.length &&
      html`<${Empty} icon="circle-check" title="No call is waiting">
        <p>A call appears here when it matches an access rule that has approvers.</p>
      <//>`
    }
    ${deciding && html`<${DecisionDialog} ...${deciding} onClose=${() => setDeciding(null)} />`}
  </div>`;
}

/** The arguments are never parsed, which could round a number or drop a repeated key. */
const Arguments = ({ approval }) =>
  html`<div><h3>Arguments</h3><${Code} label="the arguments">${revealed(approval.arguments)}<//></div>`;

function Approval({ approval, onDecide }) {
  const { namespace, service, phase, tool } = approval;
  const choose = (action) => once(() => onDecide({ approval, action }));
  return html`<section class="card stack" aria-label=${revealed(tool)}>
    <header><h2><code>${revealed(tool)}</code></h2><${Tag} ...${PHASES[phase]}>${phase}<//></header>
    <${Facts} items=${{
      Caller: revealed(approval.caller),
      Service: html`<a href=${pathOf({ namespace, id: service })}>${agentOf(namespace)}/${service}</a>`,
      Method: approval.method !== "tools/call" && approval.method,
      Asked: html`<${Time} at=${approval.created_at} />`,
      Expires: html`<${Countdown} to=${approval.expires_at} />`,
      Approvers: phase === "Pending" && subjects(approval.approvers),
      "Decided by": approval.decided_by || undefined,
      Reason: approval.reason ? revealed(approval.reason) : undefined,
    }} />
    <${Arguments} approval=${approval} />
    ${
      approval.may_decide
        ? html`<footer>
          <${Button} icon="x" kind="quiet bad" onClick=${choose("deny")}>Deny<//>
          <${Button} icon="check" kind="primary" onClick=${choose("approve")}>Approve<//>
        </footer>`
        : phase === "Pending" && html`<small>This is your own call, so someone else must decide.</small>`
    }
  </section>`;
}

function DecisionDialog({ approval: { namespace, name, uid, ...approval }, action, onClose }) {
  const [reason, setReason] = useState("");
  const [verb, done, kind, effect] =
    action === "approve" ? ["Approve", "Approved", "primary", "may make"] : ["Deny", "Denied", "danger", "may not make"];
  const tool = revealed(approval.tool);
  const decision = useTask(async () => {
    await request("POST", `/agents/${namespace}/approvals/${name}/${action}`, { uid, reason }).finally(() =>
      decisions.set(decisions.get() + 1),
    );
    toast(`${done} ${tool}`);
    onClose();
  });
  const confirm = html`<${Button} type="submit" kind=${kind} busy=${decision.busy}>${verb} call<//>`;
  return html`<${Dialog} title="${verb} ${tool}?" onClose=${onClose} onSubmit=${decision.run} actions=${confirm}>
    <p class="prose">
      <b><bdi>${revealed(approval.caller)}</bdi></b> ${effect} this one call to ${agentOf(namespace)}/${approval.service}.
    </p>
    <${Arguments} approval=${approval} />
    <${Field} label="Reason" hint="What to tell the caller. Optional.">
      ${(control) => html`<input ...${control} autofocus autocomplete="off" value=${reason}
        onInput=${(event) => setReason(event.target.value)} />`}
    <//>
    <${Failure} title=${!decision.error?.refused && `It may have been ${done.toLowerCase()}`} error=${decision.error} />
  <//>`;
}
