// How a service is doing, and how it is set up.

import { fleet } from "../lib/feed.js";
import { TRANSPORTS, counted, latency, pretty } from "../lib/format.js";
import { pathOf } from "../lib/router.js";
import { html } from "../lib/view.js";
import { Card, Code, Countdown, Facts, Time, Words, lines } from "../lib/widgets.js";
import { Plot } from "./plot.js";

const SESSIONS = {
  Shared: "One for all of this agent's callers",
  PerCaller: "One for each caller",
  Stateless: "One for everyone, borrowers too",
};

// A URL or a path wraps at its slashes.
const code = (value) => value && html`<code>${value.split(/(?<=\/)/).map((part) => html`${part}<wbr />`)}</code>`;
const time = (at) => html`<${Time} at=${at} />`;
function link(service) {
  const { agent, name } = fleet.get().rows.find((row) => pathOf(row) === pathOf(service)) ?? {};
  return html`<a href=${pathOf(service)}>${agent ?? service.namespace}/${name ?? service.id}</a>`;
}

export function Overview({ service }) {
  const { info, spec } = service;
  const state = info.state_metadata;
  return html`
    <div class="card glance">
      <${Facts} items=${{
        Latency: latency(service.latency),
        Tools: service.tools,
        "Last checked": time(state.last_health_check),
        Changed: time(service.changed),
        Created: time(info.created),
      }} />
    </div>
    <div class="columns">
      <div class="stack">
        <${Plot} history=${info.history} />
        <${Card} title="Connection">
          ${spec.description && html`<p class="prose">${spec.description}</p>`}
          <${Facts} items=${connection(service)} />
        <//>
        <${Card} title="Access and limits"><${Facts} items=${access(service)} /><//>
      </div>
      <div class="stack">
        <${Card} title="State">
          <${Facts} items=${{
            Reason: service.reason && html`<${Words}>${service.reason}<//>`,
            Entered: time(state.state_entered_time),
            "Successes in a row": state.consecutive_successes,
            "Failures in a row": state.consecutive_failures,
            "Reconnect attempts": state.reconnect_attempts,
            "Next retry": html`<${Countdown} to=${state.next_retry_time} />`,
            "Last ping": time(state.last_ping_time),
            "Last success": time(state.last_success_time),
            "Last failure": time(state.last_failure_time),
            "Response time": latency(state.response_time),
            "Last response time": latency(state.last_response_time),
            "Disconnect reason": state.disconnect_reason,
            Service: state.service_name,
            Agent: state.agent_id,
          }} />
          <details>
            <summary>Settings in effect</summary>
            <${Code} label="the settings">${pretty(state.service_config)}<//>
          </details>
        <//>
        <${Card} title="Conditions">
          <${Facts} items=${Object.fromEntries(
            info.conditions.map((each) => [
              each.type,
              html`<span title=${each.message}>${each.status} <small><${Words}>${each.reason}<//></small></span>`,
            ]),
          )} />
        <//>
      </div>
    </div>
  `;
}

function connection({ info, spec, owner, commandLine, transport, personalLogin, className, classVersion }) {
  return {
    Class: className ? `${className}${classVersion ? `, version ${classVersion}` : ""}` : undefined,
    URL: code(spec.url),
    Command: code(commandLine || undefined),
    Image: code(spec.image),
    Directory: code(spec.workingDir),
    Replicas: spec.replicas,
    "Scales to zero": spec.scaleToZeroAfter && `After ${spec.scaleToZeroAfter} without a call`,
    "Shared from": Boolean(owner) && link(owner),
    Transport: TRANSPORTS[transport],
    Server: info.server && `${info.server.name} ${info.server.version}`,
    Protocol: info.protocol_version,
    OAuth: spec.auth && (personalLogin ? "Each caller's own login" : spec.auth.login ? "A person's login" : "Client credentials"),
    "Client id": code(info.client_id),
    "Agent's endpoint": code(info.endpoint),
    Metadata: spec.metadata && code(JSON.stringify(spec.metadata)),
  };
}

function access(service) {
  const { session = "Shared", limits = {} } = service.spec;
  const tools = service.spec.tools ?? {};
  const unset = service.className ? "As its class sets" : "Default";
  const borrowers = fleet.get().rows.filter((row) => row.owner && pathOf(row.owner) === pathOf(service));
  return {
    Connection: service.owner ? "As its owner sets" : service.className ? "As its class sets" : SESSIONS[session],
    "Callers connected": service.perCaller && limits.sessions && `At most ${limits.sessions}`,
    "Borrowed by": lines(borrowers.map(link)),
    "Service limit": quota(limits, unset),
    "Caller limit": quota(limits.perCaller ?? {}, unset),
    "Tool timeouts": lines(
      Object.entries(limits.toolTimeouts ?? {}).map(([tool, limit]) => html`${code(tool)} ${limit}`),
    ),
    "Allowed tools": tools.allow && (lines(tools.allow.map(code)) || "None"),
    "Denied tools": lines(tools.deny?.map(code)),
    "Pinned tools": tools.pins ? counted(Object.keys(tools.pins).length, "tool") : "Not pinned",
  };
}

function quota({ callsPerSecond, callsInFlight }, unset) {
  const set = [
    callsPerSecond && `${counted(callsPerSecond, "call")} a second`,
    callsInFlight && `${callsInFlight} at once`,
  ];
  return set.some(Boolean) ? set.filter(Boolean).join(", ") : unset;
}
