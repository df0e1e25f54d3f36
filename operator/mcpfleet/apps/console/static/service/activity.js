// A service's recent calls, and its server's log.

import { useLoad } from "../lib/api.js";
import { latency, revealed } from "../lib/format.js";
import { go, param, pathOf, withParams } from "../lib/router.js";
import { html, useLayoutEffect, useRef } from "../lib/view.js";
import { Checkbox, Code, Empty, Facts, Message, Missing, Notice, Tag, Time, Words } from "../lib/widgets.js";

const POLL_MS = 2000;
const FILTERS = { "": "All calls", failed: "Failed calls", slow: "Calls of 1 s or more" };
const OUTCOMES = { ok: "Success", tool_error: "The tool failed", input_required: "Asked a question" };

const NotUpdating = ({ error }) => error && html`<${Notice} tone="warn" title="This tab is not updating">${error.message}<//>`;

export function Calls({ service }) {
  const only = Object.hasOwn(FILTERS, param("only")) ? param("only") : "";
  const { data, error } = useLoad(`${pathOf(service)}/calls?only=${only}`, { every: POLL_MS, version: service.uid });
  const filter = html`<div class="buttons">
    <select aria-label="Which calls" value=${only} onChange=${(event) => go(withParams({ only: event.target.value }), { replace: true })}>
      ${Object.entries(FILTERS).map(([value, title]) => html`<option value=${value}>${title}</option>`)}
    </select>
    <small>The gateway keeps only the latest calls, without their arguments or results.</small>
  </div>`;
  if (!data) return html`${filter}<${Missing} error=${error} what="its calls" />`;
  const { calls, summary, missingReplicas } = data;
  return html`
    ${filter}
    <${NotUpdating} error=${error} />
    ${
      missingReplicas > 0 &&
      html`<${Notice} tone="warn" title="Some calls are missing">${missingReplicas} of the operator's replicas did not answer.<//>`
    }
    <div class="card glance">
      <${Facts} items=${{
        Calls: summary.count,
        Failed: summary.failed,
        Median: latency(summary.medianMs),
        "95th percentile": latency(summary.p95Ms),
        "Last failure": html`<${Time} at=${summary.lastFailure?.time} />`,
      }} />
    </div>
    ${
      calls.length
        ? html`<ol class="card flush events calls" aria-label="Calls">
          ${calls.toReversed().map((call) => html`<${Call} key=${call.id} call=${call} />`)}
        </ol>`
        : html`<${Empty} icon="info" title=${only ? "No such calls" : "No recent calls"} />`
    }
  `;
}

function Call({ call: { outcome, reason, failed, name, method, caller, time, ...ms } }) {
  const [tone, icon] = failed ? ["bad", "circle-x"] : outcome === "ok" ? ["good", "circle-check"] : ["plain", "info"];
  const words = reason ?? OUTCOMES[outcome] ?? outcome[0].toUpperCase() + outcome.slice(1);
  return html`<li>
    <${Tag} tone=${tone} icon=${icon}><span><${Words}>${words}<//></span><//>
    <div>
      <strong><code>${revealed(name ?? method)}</code></strong>${name && method !== "tools/call" && html` <small>${method}</small>`}
      <p><bdi>${caller}</bdi></p>
      <small>${latency(ms.totalMs)}: ${latency(ms.serverMs)} in the server, ${latency(ms.waitingMs)} waiting</small>
    </div>
    <${Time} at=${time} />
  </li>`;
}

/** Whether mcpfleet runs its server. For a service of a class, only the settings in effect say so. */
export function hasLog({ owner, spec, info }) {
  const { command, image } = { ...spec, ...info.state_metadata.service_config };
  return !owner && Boolean(command || image);
}

export function Logs({ service }) {
  const previous = Boolean(param("previous"));
  const path = `${pathOf(service)}/logs${previous ? "?previous" : ""}`;
  const { data, error } = useLoad(path, { every: POLL_MS, version: service.uid });
  const choose = (checked) => go(withParams({ previous: checked }), { replace: true });
  return html`
    <div class="buttons">
      <${Checkbox} checked=${previous} onChange=${choose}>The previous run<//>
      <small>${data?.source && `Source: ${data.source}`}</small>
    </div>
    ${data && html`<${NotUpdating} error=${error} />`}
    ${
      !data
        ? html`<${Missing} error=${error} what="its log" />`
        : data.lines.length
          ? html`<${Log} lines=${data.lines} />`
          : html`<${Empty} icon="info" title="The log is empty"><p><${Message}>${data.note ?? ""}<//></p><//>`
    }
  `;
}

/** Stays at the newest line, until the user scrolls up. */
function Log({ lines }) {
  const element = useRef(null);
  const follows = useRef(true);
  useLayoutEffect(() => {
    const pre = element.current.querySelector("pre");
    pre.onscroll = () => (follows.current = pre.scrollHeight - pre.scrollTop - pre.clientHeight < 8);
    if (follows.current) pre.scrollTop = pre.scrollHeight;
  }, [lines]);
  return html`<div ref=${element}><${Code} label="the log">${lines.join("\n")}<//></div>`;
}
