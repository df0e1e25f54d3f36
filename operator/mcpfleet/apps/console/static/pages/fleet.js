// Every service that the user may see, by agent.

import { agentOf, connect, fleet, follow } from "../lib/feed.js";
import { TRANSPORTS, counted, latency } from "../lib/format.js";
import { go, param, pathOf, withParams } from "../lib/router.js";
import { matches } from "../lib/search.js";
import { IfKubeconfig } from "../lib/session.js";
import { Doubts } from "../lib/status.js";
import { html } from "../lib/view.js";
import {
  Button,
  Code,
  Empty,
  Icon,
  LinkButton,
  Loading,
  STATES,
  State,
  Tag,
  Words,
  prevented,
  useTitle,
} from "../lib/widgets.js";

const PAGE_SIZE = 100;

const filtered = (changes) => withParams({ ...changes, page: null });
const filterBy = (name) => (event) => go(filtered({ [name]: event.target.value }), { replace: true });

function matching(rows) {
  const [agent, transport, query] = ["agent", "transport", "q"].map(param);
  return rows.filter(
    (row) => (!agent || row.namespace === agent) && (!transport || row.transport === transport) && matches(row, query),
  );
}

export function FleetPage() {
  useTitle("Fleet");
  const { rows, agents, loading, lost, forbidden, confined } = fleet.use();
  if (loading) return !lost && html`<${Loading} />`;
  if (forbidden) return html`<${Forbidden} message=${forbidden} />`;
  const tools = rows.reduce((sum, row) => sum + row.tools, 0);
  const totals = [counted(rows.length, "service"), counted(agents.length, "agent"), counted(tools, "tool")];
  return html`
    <header class="heading">
      <div><h1>Fleet</h1><p>${totals.join(" · ")}</p></div>
      <${IfKubeconfig}><${LinkButton} kind="primary" icon="plus" href="/new">Add service<//><//>
    </header>
    <${Doubts} />
    ${rows.length ? html`<${Services} rows=${matching(rows)} agents=${agents} />` : html`<${NoServices} />`}
    ${
      confined &&
      html`<aside class="confined"><p>You may read only some namespaces. Is one missing?</p><${NamespaceForm} /></aside>`
    }
  `;
}

function Services({ rows, agents }) {
  const state = param("state");
  const shown = state ? rows.filter((row) => row.state === state) : rows;
  return html`
    <${Counts} rows=${rows} current=${state} />
    <search class="filters">
      <input type="search" aria-label="Search services" placeholder="Search by name, agent or error"
        value=${param("q")} onInput=${filterBy("q")} />
      <${Filter} name="agent" label="Agent" all="All agents" options=${agents} />
      <${Filter} name="transport" label="Transport" all="All transports" options=${Object.entries(TRANSPORTS)} />
    </search>
    ${
      shown.length
        ? html`<${Table} rows=${shown} agents=${new Map(agents)} />`
        : html`<${Empty} icon="search" title="No service matches"><${LinkButton} href="/">Clear the filters<//><//>`
    }
  `;
}

function Filter({ name, label, all, options }) {
  const current = param(name);
  const choices = new Map([["", all], ...options]);
  if (!choices.has(current)) choices.set(current, current);
  return html`<select aria-label=${label} value=${current} onChange=${filterBy(name)}>
    ${[...choices].map(([value, title]) => html`<option key=${value} value=${value}>${title}</option>`)}
  </select>`;
}

function Counts({ rows, current }) {
  const byState = Map.groupBy(rows, (row) => row.state);
  return html`<nav class="counts" aria-label="Services by state">
    ${Object.entries(STATES).map(([state, { label, icon, tone }]) => {
      const count = byState.get(state)?.length ?? 0;
      const chosen = state === current;
      if (["disconnecting", "unknown"].includes(state) && !count && !chosen) return null;
      return html`<a key=${state} class=${count ? tone : "none"} aria-current=${chosen ? "true" : null}
        href=${filtered({ state: !chosen && state })}>
        <span><${Icon} name=${icon} />${label}</span> <b>${count.toLocaleString("en")}</b>
      </a>`;
    })}
  </nav>`;
}

function Table({ rows, agents }) {
  const pages = Math.ceil(rows.length / PAGE_SIZE);
  const page = Math.min(pages, Math.max(1, parseInt(param("page")) || 1));
  const first = (page - 1) * PAGE_SIZE;
  const visible = rows.slice(first, first + PAGE_SIZE);
  const whole = Map.groupBy(rows, (row) => row.namespace);
  // A button that was disabled would drop the keyboard's focus.
  const turn = (to) => () => {
    if (to < 1 || to > pages) return;
    go(withParams({ page: to > 1 && to }));
    scrollTo(0, 0);
  };
  return html`
    <div class="card flush">
      <table class="services">
        <thead>
          <tr>
            <th>Service</th><th>State</th><th>Reason</th><th>Transport</th><th class="number">Tools</th>
            <th class="number" title="As of the last status update. A service's page has it live.">Latency</th>
          </tr>
        </thead>
        ${[...Map.groupBy(visible, (row) => row.namespace)].map(
          ([namespace, members]) => html`<tbody key=${namespace}>
            <tr class="agent">
              <th colspan="6" scope="rowgroup">
                <bdi>${agents.get(namespace)}</bdi>
                <small>${counted(whole.get(namespace).length, "service")}</small>
                <a href="/connect?${new URLSearchParams({ agent: agents.get(namespace) })}">Connect</a>
              </th>
            </tr>
            ${members.map((row) => html`<${Row} key=${row.id} row=${row} />`)}
          </tbody>`,
        )}
      </table>
    </div>
    ${
      pages > 1 &&
      html`<nav class="pages" aria-label="Pages">
      <span>${first + 1}–${first + visible.length} of ${counted(rows.length, "service")}</span>
      <${Button} aria-disabled=${page === 1} onClick=${turn(page - 1)}>Previous<//>
      <${Button} aria-disabled=${page === pages} onClick=${turn(page + 1)}>Next<//>
    </nav>`
    }
  `;
}

const Row = ({ row }) => html`<tr>
  <th scope="row">
    <a href=${pathOf(row)}><bdi>${row.displayName || row.name}</bdi></a>
    ${row.displayName && html`<small><bdi>${row.name}</bdi></small>`}
    <${Traits} service=${row} />
  </th>
  <td><${State} state=${row.state} /></td>
  <td class="reason ${row.state === "healthy" ? "" : "failing"}" title=${row.error} onClick=${() => go(pathOf(row))}>
    ${row.lastState ? `Was ${STATES[row.lastState].label}` : html`<${Words}>${row.reason}<//>`}
  </td>
  <td>${TRANSPORTS[row.transport]}</td>
  <td class="number tools" data-unit=${row.tools === 1 ? "tool" : "tools"}>${row.tools}</td>
  <td class="number ${row.latency == null ? "blank" : ""}">${latency(row.latency) ?? "–"}</td>
</tr>`;

export const isScaledToZero = ({ state, reason }) => state === "healthy" && reason === "ScaledToZero";

export const Traits = ({ service }) => [
  service.needsLogin && html`<${Tag} icon="key-round" tone="warn">Needs login<//>`,
  service.drifted && html`<${Tag} icon="shield-exclamation-point" tone="warn">Tools drifted<//>`,
  service.pinned && !service.drifted && html`<${Tag} icon="pin">Pinned<//>`,
  service.owner && html`<${Tag} icon="share-2">Shared by ${agentOf(service.owner.namespace)}<//>`,
  service.className && html`<${Tag} icon="boxes">Class ${service.className}<//>`,
  service.personalLogin && html`<${Tag} icon="key-round">Personal login<//>`,
  isScaledToZero(service) && html`<${Tag} icon="circle-pause">Scaled to zero<//>`,
  service.perCaller && html`<${Tag} icon="users">Per caller<//>`,
];

const NoServices = () => html`<${Empty} icon="plug" title="No services yet">
  <${IfKubeconfig}>
    <p>Add an MCP server by its URL or its command, or bring over the ones in your desktop client's config.</p>
    <div class="buttons">
      <${LinkButton} kind="primary" href="/new">Add your first service<//>
      <${LinkButton} href="/new?kind=paste">Paste an mcp.json<//>
    </div>
  <//>
<//>`;

const Forbidden = ({ message }) => html`<${Empty} icon="lock" title="You may not list services">
  <p>${message}</p>
  <p>Ask an administrator of your agent's namespace to run:</p>
  <${Code} label="the commands">${[
    "kubectl create role mcp-reader -n NAMESPACE --verb=get,list,watch --resource=mcpservices",
    "kubectl create rolebinding mcp-reader -n NAMESPACE --role=mcp-reader --user=YOU",
  ].join("\n")}<//>
  <p>If you have access to another namespace, name it.</p>
  <${NamespaceForm}><${Button} onClick=${() => connect()}>Try again<//><//>
<//>`;

function NamespaceForm({ children }) {
  const look = ({ target }) => {
    follow(target.elements.namespace.value.trim());
    target.reset();
  };
  return html`<form class="buttons" onSubmit=${prevented(look)}>
    <input name="namespace" aria-label="Namespace" placeholder="Namespace" required />
    <${Button} type="submit">Look there<//>${children}
  </form>`;
}
