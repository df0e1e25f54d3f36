// Preact, with htm's templates in place of a build step. Whatever is put into a template stays text.

import { h } from "../vendor/preact.js";
import { useLayoutEffect, useMemo, useReducer } from "../vendor/hooks.js";
import htm from "../vendor/htm.js";

export { createContext, h, render } from "../vendor/preact.js";
export * from "../vendor/hooks.js";

const MOST_KEPT = 200;

export const html = htm.bind(h);

/** A value that lives outside the components. Those that `use` it are drawn again when it is `set`. */
export function shared(value) {
  const listeners = new Set();
  return {
    get: () => value,
    set(next) {
      value = next;
      listeners.forEach((listener) => listener());
    },
    use() {
      const [, redraw] = useReducer((count) => count + 1, 0);
      useLayoutEffect(() => {
        listeners.add(redraw);
        return () => listeners.delete(redraw);
      }, [listeners]);
      return value;
    },
  };
}

const keptValues = new Map();

/** The shared value of this key, which lasts until the page is loaded again. The least recently used go first. */
export function kept(key, initial) {
  const value = keptValues.get(key) ?? shared(initial);
  keptValues.delete(key);
  keptValues.set(key, value);
  if (keptValues.size > MOST_KEPT) keptValues.delete(keptValues.keys().next().value);
  return value;
}

/** Like useState, for input that must survive a change of tab or page. It is held in memory only. */
export function useKept(key, initial) {
  const value = useMemo(() => kept(key, initial), [key]);
  return [value.use(), (next) => value.set(typeof next === "function" ? next(value.get()) : next)];
}
