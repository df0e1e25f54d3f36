// What to paste so that an agent reaches its tools.

import { useLoad } from "../lib/api.js";
import { fleet } from "../lib/feed.js";
import { go, param, withParams } from "../lib/router.js";
import { Doubts } from "../lib/status.js";
import { html } from "../lib/view.js";
import { Code, LinkButton, Loading, Missing, Notice, Tabs, useTitle } from "../lib/widgets.js";

const POLL_MS = 2000;
const WAYS = { pod: "In a Pod", sdk: "Python SDK", desktop: "Desktop client" };
const ABOUT = {
  pod: `Kubernetes keeps the token fresh, and the Role lets it call this agent's tools and no others.
    The SDK needs nothing more; another MCP client sends the token file's contents as a bearer token.`,
  sdk: "On this machine it uses the same kubeconfig as the console. In a Pod, leave out kubeconfig and context.",
  desktop:
    "For Claude Desktop, Cursor and any other client that reads an mcp.json. It acts as you, with your kubeconfig.",
};

export function ConnectPage({ session }) {
  useTitle("Connect an agent");
  const { agents, loading, lost } = fleet.use();
  if (loading && !lost) return html`<${Loading} />`;
  const known = new Map(agents);
  const agent = param("agent") || (known.get(session.agent) ?? agents[0]?.[1] ?? session.agent);
  const choose = (event) => go(withParams({ agent: event.target.value }), { replace: true });
  return html`<div class="narrow">
    <header class="heading">
      <div><h1>Connect an agent</h1><p>One endpoint serves all of an agent's tools, to that agent alone.</p></div>
      <select aria-label="Agent" value=${agent} onChange=${choose}>
        ${[...new Set([...known.values(), agent])].map((name) => html`<option key=${name} value=${name}>${name}</option>`)}
      </select>
    </header>
    <${Snippets} agent=${agent} />
  </div>`;
}

function Snippets({ agent }) {
  const query = new URLSearchParams({ agent });
  const { data, error } = useLoad(`/snippets?${query}`, { every: POLL_MS });
  const way = Object.hasOwn(WAYS, param("way")) ? param("way") : "pod";
  if (!data) return html`<${Missing} error=${error} what="the snippets" />`;
  const add = html`<${LinkButton} href="/new?${query}">Add a service<//>`;
  return html`
    <${Doubts} namespace=${data.namespace} />
    ${
      data.endpoint
        ? html`<${Code} label="the endpoint">${data.endpoint}<//>`
        : html`<${Notice} title="No endpoint yet" action=${add}>
            It appears when the operator has seen this agent's first service.
          <//>`
    }
    <${Tabs} label="Way to connect" tabs=${WAYS} current=${way} href=${(name) => withParams({ way: name })} />
    <p class="lead">${ABOUT[way]}</p>
    <${Code} label="the snippet">${data[way]}<//>
  `;
}
