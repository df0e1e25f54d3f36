// The fleet, kept current over one WebSocket.

import { NO_ANSWER, request } from "./api.js";
import { pathOf } from "./router.js";
import { naturally } from "./search.js";
import { token } from "./token.js";
import { shared } from "./view.js";

const SILENCE_MS = 10_000;
const RETRY_MS = 1000;

export const fleet = shared({ rows: [], agents: [], loading: true });

let socket, watchdog;

/** `agent` is one more namespace to look in, for a user who may not list them. */
export function connect(agent) {
  clearTimeout(watchdog);
  if (socket) {
    socket.onclose = socket.onmessage = null;
    socket.close();
  }
  const rows = new Map();
  let status;
  socket = new WebSocket(`ws://${location.host}/api/feed?${new URLSearchParams(agent ? { agent } : {})}`, token.get());
  socket.onclose = lose;
  socket.onmessage = ({ data }) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(lose, SILENCE_MS);
    const { changed, deleted, ...message } = JSON.parse(data);
    if (!changed.length && !deleted.length && status === JSON.stringify(message.status)) return;
    status = JSON.stringify(message.status);
    for (const row of changed) rows.set(pathOf(row), row);
    for (const row of deleted) rows.delete(pathOf(row));
    publish([...rows.values()], message.status);
  };
}

export const agentOf = (namespace) => fleet.get().agents.find(([name]) => name === namespace)?.[1] ?? namespace;

export const follow = (agent) => fleet.get().confined && connect(agent);

function lose() {
  clearTimeout(watchdog);
  socket.onmessage = null;
  fleet.set({ ...fleet.get(), lost: NO_ANSWER });
  // A refused WebSocket does not say why. This request finds out whether the token has lapsed.
  request("GET", "/session").catch(() => {});
  watchdog = setTimeout(() => token.get() && connect(), RETRY_MS);
}

/** A state that no operator stands behind is unknown, whatever was written last. */
export const judged = (row, doubts) =>
  doubts?.[row.namespace]?.stale && row.reason
    ? { ...row, state: "unknown", lastState: row.state, latency: null }
    : row;

function publish(stored, status) {
  const rows = stored.map((row) => judged(row, status.doubts));
  const agents = new Map();
  for (const { namespace, agent } of rows) {
    if (!agents.has(namespace) || agent !== namespace) agents.set(namespace, agent);
  }
  const byAgent = (a, b) => naturally(agents.get(a), agents.get(b)) || naturally(a, b);
  const title = (row) => row.displayName || row.name;
  rows.sort((a, b) =>
    a.namespace === b.namespace ? naturally(title(a), title(b)) : byAgent(a.namespace, b.namespace),
  );
  fleet.set({ rows, agents: [...agents].sort(([a], [b]) => byAgent(a, b)), ...status });
}
