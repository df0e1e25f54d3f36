// The fleet, kept current over one WebSocket.

import { NO_ANSWER, locked, request, token } from "./api.js";
import { pathOf } from "./router.js";
import { shared } from "./view.js";

const SILENCE_MS = 10_000;
const RETRY_MS = 1000;
const byName = new Intl.Collator().compare;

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
  let standing;
  socket = new WebSocket(`ws://${location.host}/api/feed?${new URLSearchParams(agent ? { agent } : {})}`, token);
  socket.onclose = lose;
  socket.onmessage = ({ data }) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(lose, SILENCE_MS);
    const { changed, deleted, ...message } = JSON.parse(data);
    if (!changed.length && !deleted.length && standing === JSON.stringify(message.standing)) return;
    standing = JSON.stringify(message.standing);
    for (const row of changed) rows.set(pathOf(row), row);
    for (const row of deleted) rows.delete(pathOf(row));
    publish([...rows.values()], message.standing);
  };
}

export const follow = (agent) => fleet.get().confined && connect(agent);

function lose() {
  clearTimeout(watchdog);
  socket.onmessage = null;
  fleet.set({ ...fleet.get(), lost: NO_ANSWER });
  // A refused WebSocket does not say why. This request finds out whether the token has lapsed.
  request("GET", "/session").catch(() => {});
  watchdog = setTimeout(() => locked.get() || connect(), RETRY_MS);
}

function publish(rows, standing) {
  rows.sort((a, b) => byName(a.namespace, b.namespace) || byName(a.displayName || a.name, b.displayName || b.name));
  const agents = new Map();
  for (const { namespace, agent } of rows) {
    if (!agents.has(namespace) || agent !== namespace) agents.set(namespace, agent);
  }
  fleet.set({ rows, agents: [...agents], ...standing });
}
