// What to paste so that an agent reaches its tools.

import { AgentPage } from "../lib/agents.js";
import { useLoad } from "../lib/api.js";
import { param, withParams } from "../lib/router.js";
import { IfKubeconfig } from "../lib/session.js";
import { Doubts } from "../lib/status.js";
import { html } from "../lib/view.js";
import { Code, LinkButton, Missing, Notice, Tabs } from "../lib/widgets.js";

const POLL_MS = 2000;
const WAYS = { pod: "In a Pod", sdk: "Python SDK", desktop: "Desktop client" };
const ABOUT = {
  pod: `Kubernetes keeps the token fresh, and the Role lets it call this agent's tools and no others.
    The SDK needs nothing more; another MCP client sends the token file's contents as a bearer token.`,
  sdk: "On this machine it uses the same kubeconfig as the console. In a Pod, leave out kubeconfig and context.",
  desktop:
    "For Claude Desktop, Cursor and any other client that reads an mcp.json. It acts as you, with your kubeconfig.",
};

export const ConnectPage = () => html`<${AgentPage} title="Connect an agent" Content=${Snippets}
  about="One endpoint serves all of an agent's tools, to that agent alone." />`;

function Snippets({ agent }) {
  const query = new URLSearchParams({ agent });
  const { data, error } = useLoad(`/snippets?${query}`, { every: POLL_MS });
  const way = Object.hasOwn(WAYS, param("way")) ? param("way") : "pod";
  if (!data) return html`<${Missing} error=${error} what="the snippets" />`;
  const add = html`<${IfKubeconfig}><${LinkButton} href="/new?${query}">Add a service<//><//>`;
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
