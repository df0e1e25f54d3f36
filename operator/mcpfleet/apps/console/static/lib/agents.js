// The frame of a page that is about one agent.

import { fleet } from "./feed.js";
import { go, param, withParams } from "./router.js";
import { useSession } from "./session.js";
import { html } from "./view.js";
import { Loading, useTitle } from "./widgets.js";

/** A heading with a list of the agents. `Content` gets the chosen `agent`. */
export function AgentPage({ title, about, wide, Content }) {
  useTitle(title);
  const session = useSession();
  const { agents, loading, lost } = fleet.use();
  if (loading && !lost) return html`<${Loading} />`;
  const known = new Map(agents);
  const agent = param("agent") || (known.get(session.agent) ?? agents[0]?.[1] ?? session.agent);
  const choose = (event) => go(withParams({ agent: event.target.value, item: null }), { replace: true });
  return html`<div class=${wide ? "stack" : "narrow"}>
    <header class="heading">
      <div><h1>${title}</h1><p>${about}</p></div>
      <select aria-label="Agent" value=${agent} onChange=${choose}>
        ${[...new Set([...known.values(), agent])].map((name) => html`<option key=${name} value=${name}>${name}</option>`)}
      </select>
    </header>
    <${Content} agent=${agent} />
  </div>`;
}

/** Where an agent's data is, under /api. */
export const agentPath = (agent) => `/agents/${encodeURIComponent(agent)}`;
