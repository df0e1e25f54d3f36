// One service: its heading, what is wrong with it, and its tabs.

import { useLoad } from "../lib/api.js";
import { fleet, judged } from "../lib/feed.js";
import { duration } from "../lib/format.js";
import { param, pathOf } from "../lib/router.js";
import { useSession } from "../lib/session.js";
import { Doubts } from "../lib/status.js";
import { html, useReducer, useState } from "../lib/view.js";
import { Code, Contained, Countdown, Empty, Icon, LinkButton, Message, Missing, Notice } from "../lib/widgets.js";
import { STATES, State, Tabs, Tag, Time, useTitle } from "../lib/widgets.js";
import { Access } from "../service/access.js";
import { Actions } from "../service/actions.js";
import { Calls, Logs, hasLog } from "../service/activity.js";
import { Prompts, Resources, Tools } from "../service/catalogue.js";
import { LoginNotice } from "../service/login.js";
import { Overview } from "../service/overview.js";
import { Drift, PinDialog } from "../service/pins.js";
import { Traits, isScaledToZero } from "./fleet.js";

const POLL_MS = 1500;

export const Crumbs = ({ service, children }) => html`<nav class="crumbs" aria-label="Breadcrumb">
  <a href="/">Fleet</a>
  ${service && html`<a href="/?agent=${service.namespace}"><bdi>${service.agent}</bdi></a>`}
  ${children}
</nav>`;

export const MissingService = ({ error }) =>
  html`<${Missing} error=${error} what="this service"><${LinkButton} href="/">Go to the fleet<//><//>`;

// Each tab gets the service, a `version` that changes with each action and spec, `onDone` and `onReview`.
// With `offered`, only some services or sessions have the tab.
const TABS = {
  overview: { title: () => "Overview", Content: Overview },
  tools: { title: (service) => html`Tools ${!service.personalLogin && html`<small>${service.tools}</small>`}`, Content: Tools },
  prompts: { title: () => "Prompts", Content: Prompts },
  resources: { title: () => "Resources", Content: Resources },
  access: { title: () => "Access", Content: Access },
  calls: { title: () => "Calls", Content: Calls },
  logs: { title: () => "Logs", Content: Logs, offered: hasLog },
  events: { title: () => "Events", Content: Events, offered: (_, session) => session.kubeconfig },
  manifest: { title: () => "Manifest", Content: Manifest },
};

export function ServicePage({ path }) {
  const [actions, acted] = useReducer((count) => count + 1, 0);
  const [reviewing, setReviewing] = useState(false);
  const session = useSession();
  const { rows, doubts } = fleet.use();
  const row = rows.find((each) => pathOf(each) === path);
  const { data, error } = useLoad(path, { every: POLL_MS, version: `${actions} ${row?.state}` });
  useTitle(data?.name ?? "Service");
  if (!data || [403, 404].includes(error?.status)) return html`<${MissingService} error=${error} />`;

  const service = data.info.live ? data : judged(data, doubts);
  const tabs = Object.entries(TABS).filter(([, { offered }]) => offered?.(service, session) ?? true);
  const titles = Object.fromEntries(tabs.map(([name, { title }]) => [name, title(service)]));
  const tab = Object.hasOwn(titles, param("tab")) ? param("tab") : "overview";
  const { uid, generation, state, tools, drifted, info } = service;
  const version = [actions, uid, generation, state, tools, drifted, info.up_to_date].join();
  const shared = { service, version, onDone: acted, onReview: () => setReviewing(true) };
  return html`
    <${Crumbs} service=${service}><bdi>${service.name}</bdi><//>
    <header class="heading">
      <div>
        <h1><bdi>${service.displayName || service.name}</bdi></h1>
        <p class="standing">
          <${State} state=${service.state} />
          ${
            !service.lastState &&
            service.info.state_metadata.state_entered_time &&
            html`<${Time} at=${service.info.state_metadata.state_entered_time} phrase=${(ms) => `for ${duration(ms)}`} />`
          }
          <${Traits} service=${service} />
          ${service.manager && html`<${Tag} icon="git-branch">Managed by ${service.manager}<//>`}
        </p>
      </div>
      <${Actions} service=${service} onDone=${acted} />
    </header>
    <${Staleness} service=${service} error=${error} />
    <${Trouble} service=${service} />
    ${
      isScaledToZero(service) &&
      html`<${Notice} icon="circle-pause" title="The server is stopped, because it was idle">
        Its tools are still listed. The next call or test starts it, and waits for it.
      <//>`
    }
    ${(service.personalLogin || service.className || service.owner) && html`<${LoginNotice} ...${shared} />`}
    ${service.drifted && html`<${Drift} ...${shared} />`}
    <${Tabs} label="Service" tabs=${titles} current=${tab} href=${(name) => `${path}?tab=${name}`} />
    <${Contained} key=${tab}><${TABS[tab].Content} ...${shared} /><//>
    ${reviewing && html`<${PinDialog} ...${shared} onClose=${() => setReviewing(false)} />`}
  `;
}

function Staleness({ service: { info, notLive, namespace, lastState }, error }) {
  if (error)
    return !fleet.get().lost && html`<${Notice} tone="warn" title="This page is not updating">${error.message}<//>`;
  if (!info.conditions.length)
    return html`<${Notice} title="Waiting for the operator">It has not seen this service yet.<//>`;
  if (lastState) return html`<${Doubts} namespace=${namespace} />`;
  return (
    !info.live &&
    html`<${Notice} title="Not live">
      This is the status that the operator last wrote. <p>${notLive}</p>
    <//>`
  );
}

function Trouble({ service }) {
  const { error_message, next_retry_time, reconnect_attempts } = service.info.state_metadata;
  if (service.suspended && service.state !== "disconnecting") {
    const isDone = service.state === "disconnected";
    return html`<${Notice} icon="circle-pause" title=${isDone ? "Disconnected on request" : "Asked to disconnect"}>
      ${isDone ? "Press Connect to serve its tools again." : "No operator has confirmed it yet."}
    <//>`;
  }
  const message = error_message ?? service.info.conditions.find((each) => each.reason === service.reason)?.message;
  if (["healthy", "unknown"].includes(service.state) || !message) return null;
  const { tone, icon } = service.needsLogin ? { tone: "warn", icon: "key-round" } : STATES[service.state];
  const attempts = reconnect_attempts > 0 && ` · ${reconnect_attempts} failed so far`;
  return html`<div class="notice trouble ${tone}">
    <${Icon} name=${icon} />
    <div>
      <strong>${service.reason}</strong>
      <p><${Message}>${message}<//></p>
      ${
        service.needsLogin &&
        html`<${Code} label="the login command">${`mcpfleet login ${service.id} -n ${service.namespace}`}<//>`
      }
      ${next_retry_time && html`<small>Next retry <${Countdown} to=${next_retry_time} />${attempts}</small>`}
    </div>
  </div>`;
}

function Events({ service, version }) {
  const { data: events, error } = useLoad(`${pathOf(service)}/events`, { version, every: 2 * POLL_MS });
  if (!events) return html`<${Missing} error=${error} what="events" />`;
  if (!events.length) {
    return html`<${Empty} icon="info" title="No recent events"><p>Kubernetes usually keeps them for an hour.</p><//>`;
  }
  return html`<ol class="card flush events">
    ${events.map((event) => {
      const warning = event.type === "Warning";
      return html`<li>
        <${Tag} tone=${warning ? "warn" : "plain"} icon=${warning ? STATES.warning.icon : "info"}>${event.type}<//>
        <div>
          <strong>${event.reason}${event.count > 1 && ` × ${event.count}`}</strong>
          <p><${Message}>${event.message ?? ""}<//></p>
        </div>
        <${Time} at=${event.time} />
      </li>`;
    })}
  </ol>`;
}

function Manifest({ service }) {
  return html`
    ${
      service.exposed &&
      html`<${Notice} tone="warn" title="This may hold a credential">
        One was written straight into the resource. Move it into a Secret before you commit this.
      <//>`
    }
    <p class="lead">Ready for Git: no status, and nothing that the cluster added.
      It applies in any namespace that has the Secrets that it names.</p>
    <${Code} label="the manifest">${service.manifest}<//>
  `;
}
