// Whether what the pages show is current: a tag for the bar, and notices that say why not.

import { agentOf, fleet } from "./feed.js";
import { html } from "./view.js";
import { Notice, Tag } from "./widgets.js";

const MOST_NAMES = 5;

export function ConnectionTag() {
  const { lost, doubts, loading } = fleet.use();
  const all = Object.values(doubts ?? {});
  if (lost) return html`<${Tag} icon="wifi-off" tone="bad">Offline<//>`;
  if (all.some((doubt) => doubt.stale))
    return html`<${Tag} icon="triangle-exclamation-point" tone="warn">No operator<//>`;
  if (all.length) return html`<${Tag} icon="info">Unverified<//>`;
  return !loading && doubts && html`<span class="live">Live</span>`;
}

export function LostConnection() {
  const { lost, loading } = fleet.use();
  const title = loading ? "No connection. Retrying…" : "Connection lost: what you see may be out of date. Retrying…";
  return lost && html`<${Notice} tone="bad" icon="wifi-off" title=${title}>${lost}<//>`;
}

/** One notice for each cause, about all namespaces or only one. */
export function Doubts({ namespace }) {
  const { doubts, lost } = fleet.use();
  const relevant = Object.entries(doubts ?? {}).filter(([name]) => !lost && name === (namespace ?? name));
  return [...Map.groupBy(relevant, ([, doubt]) => doubt.message)].map(([message, group]) => {
    const names = group.map(([name]) => agentOf(name));
    const more = names.length > MOST_NAMES ? ` and ${names.length - MOST_NAMES} more` : "";
    const whose = names.slice(0, MOST_NAMES).join(", ") + more;
    return group[0][1].stale
      ? html`<${Notice} tone="warn" title="No operator is reporting on ${whose}"><p>${message}</p><//>`
      : html`<${Notice} title="The states of ${whose} may be out of date"><p>${message}</p><//>`;
  });
}
