// Requests to the console's own process.

import { shared, useEffect, useState } from "./view.js";

function takeToken() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) {
    localStorage.setItem("token", given);
    history.replaceState(null, "", location.pathname + location.search);
  }
  return given;
}

export const token = takeToken() ?? localStorage.getItem("token");
export const locked = shared(!token);

// A new run's link, opened in the old tab, differs only in its fragment.
addEventListener("hashchange", () => takeToken() && location.reload());

export const NO_ANSWER = "The console's process does not answer. Is it still running in your terminal?";

const failure = (message, status = 0, fields = {}) => Object.assign(new Error(message), { status, fields });

export async function request(method, path, body) {
  const options = { method, headers: { Authorization: `Bearer ${token}` }, body: JSON.stringify(body) };
  const response = await fetch(`/api${path}`, options).catch(() => {
    throw failure(NO_ANSWER);
  });
  if (response.ok) return response.json();
  if (response.status === 401) locked.set(true);
  const refusal = await response.json().catch(() => ({ message: `The console answered HTTP ${response.status}.` }));
  throw failure(refusal.message, response.status, refusal.fields);
}

/** Reads `path`, again when `version` changes and `every` so many ms. Old data stays beside a new error. */
export function useLoad(path, { version, every } = {}) {
  const [state, setState] = useState({});
  useEffect(() => {
    let wanted = true;
    let timer;
    async function load(first) {
      if (first || !document.hidden) {
        const outcome = await request("GET", path).then(
          (data) => ({ data, error: null }),
          (error) => ({ error }),
        );
        if (!wanted) return;
        setState((old) => ({ ...(old.path === path && old), ...outcome, path }));
      }
      if (every) timer = setTimeout(load, every);
    }
    load(true);
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [path, version, every]);
  return state.path === path ? state : {};
}

/** Runs `work` on demand, once at a time, and holds its outcome. */
export function useTask(work) {
  const [state, setState] = useState({});
  async function run(...args) {
    if (state.busy) return;
    setState({ busy: true });
    try {
      setState({ data: await work(...args) });
    } catch (error) {
      setState({ error });
    }
  }
  return { ...state, run, clear: () => setState({}) };
}
