// Tool search, as an agent's model gets it from search_tools.

import { AgentPage, agentPath } from "../lib/agents.js";
import { useLoad } from "../lib/api.js";
import { go, param, pathOf, withParams } from "../lib/router.js";
import { html, useState } from "../lib/view.js";
import { Button, Empty, Missing, prevented } from "../lib/widgets.js";
import { Entry, Item, Tool } from "../service/catalogue.js";

export const SearchPage = () =>
  html`<${AgentPage} wide title="Find a tool" about="The tools that you may call, best fit first." Content=${Search} />`;

function Search({ agent }) {
  const query = param("q");
  const [searches, setSearches] = useState(0);
  const search = ({ target }) => {
    setSearches(searches + 1);
    go(withParams({ q: target.elements.query.value.trim(), item: null }));
  };
  return html`
    <form class="query" onSubmit=${prevented(search)}>
      <input key=${query} name="query" type="search" aria-label="What the tool should do" autofocus
        placeholder="Open a pull request" defaultValue=${query} />
      <${Button} type="submit" kind="primary" icon="search">Search<//>
    </form>
    ${
      query
        ? html`<${Found} agent=${agent} query=${query} version=${searches} />`
        : html`<${Empty} icon="search" title="Say what the tool should do">
          <p>The ranking is the one that a model gets from the agent's search endpoint.</p>
        <//>`
    }
  `;
}

function Found({ agent, query, version }) {
  const { data: found, error } = useLoad(`${agentPath(agent)}/search?${new URLSearchParams({ query })}`, { version });
  if (error || !found) return html`<${Missing} error=${error} what="the tools of ${agent}" />`;
  if (!found.length) return html`<${Empty} icon="search" title="No tool matches" />`;
  const key = param("item") || found[0].name;
  const chosen = found.find(({ name }) => name === key);
  return html`<div class="browser">
    <nav class="card flush" aria-label="The tools">
      <ul>
        ${found.map(
          ({ name, definition }) =>
            html`<${Entry} key=${name} name=${name} item=${{ ...definition, name }} chosen=${name === key} />`,
        )}
      </ul>
    </nav>
    ${
      chosen
        ? html`<${Item} key=${key} name=${key} item=${chosen.definition} Detail=${Tool} id="${agent} search ${key}"
          path=${pathOf(chosen.service)} aside=${html`<a href=${pathOf(chosen.service)}>${chosen.service.name}</a>`} />`
        : html`<${Empty} icon="search" title="${key} is not among the results" />`
    }
  </div>`;
}
