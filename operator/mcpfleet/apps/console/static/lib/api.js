// Requests to the console's own process.

import { parse } from "./json.js";
import { token } from "./token.js";
import { kept, shared, useEffect, useMemo, useState } from "./view.js";

export const NO_ANSWER = "The console's process does not answer. Is it still running in your terminal?";
// Polling takes at most this share of the time, so that a large catalogue is read less often.
const POLLING_SHARE = 0.05;

/** `refused` says that nothing was changed or run. After any other failure, that is not known. */
const failure = ({ message, ...details }, status = 0) =>
  Object.assign(new Error(message), { fields: {}, ...details, status, refused: status >= 400 && status < 500 });

async function exchange(method, path, body) {
  const sent = token.get();
  const options = { method, headers: { Authorization: `Bearer ${sent}` }, body: JSON.stringify(body) };
  let response, text;
  try {
    response = await fetch(`/api${path}`, options);
    text = await response.text();
  } catch {
    throw failure({ message: NO_ANSWER });
  }
  if (response.ok) return text;
  if (response.status === 401 && token.get() === sent) token.set(null);
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  throw failure(isJson ? parse(text) : { message: "The console has no such page. Reload it." }, response.status);
}

export const request = async (method, path, body) => parse(await exchange(method, path, body));

/**
 * Reads `path`, again when `version` changes and `every` so many ms. Old data stays beside a new error.
 * After a slow answer it pauses for longer, up to `longest`.
 */
export function useLoad(path, { version, every, longest = 10 * every } = {}) {
  const [state, setState] = useState({});
  useEffect(() => {
    let wanted = true;
    let timer;
    async function load(first) {
      const started = performance.now();
      if (first || !document.hidden) {
        const { text, error } = await exchange("GET", path).then(
          (text) => ({ text }),
          (error) => ({ error }),
        );
        if (!wanted) return;
        setState((old) => {
          if (error) return { ...(old.path === path && old), error, path };
          return old.path === path && old.text === text && !old.error ? old : { text, data: parse(text), path };
        });
      }
      const pause = Math.min(longest, Math.max(every, (performance.now() - started) / POLLING_SHARE));
      if (every) timer = setTimeout(load, pause);
    }
    load(true);
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [path, version, every]);
  return state.path === path ? state : {};
}

/** Runs `work` on demand, once at a time, and holds its outcome. With a `key`, that outlives the component. */
export function useTask(work, key) {
  const state = useMemo(() => (key ? kept(key, {}) : shared({})), [key]);
  async function run(...args) {
    if (state.get().busy) return;
    state.set({ busy: true });
    try {
      state.set({ data: await work(...args) });
    } catch (error) {
      state.set({ error });
    }
  }
  return { ...state.use(), run, clear: () => state.set({}) };
}
