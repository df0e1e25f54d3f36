// The address bar holds the page, its filters and its tab.

import { shared } from "./view.js";

export const place = shared(new URL(location));

export function go(href, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", href);
  place.set(new URL(location));
}

export const param = (name) => place.get().searchParams.get(name) ?? "";

/** This page's address with some parameters changed. An empty one is left out. */
export function withParams(changes) {
  const url = new URL(place.get());
  for (const [name, value] of Object.entries(changes)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  return url.pathname + url.search;
}

/** A service's page, and under /api its data. Both parts are DNS labels. */
export const pathOf = ({ namespace, id }) => `/agents/${namespace}/services/${id}`;

addEventListener("popstate", () => place.set(new URL(location)));
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='/']");
  if (!link || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(link.href);
});
