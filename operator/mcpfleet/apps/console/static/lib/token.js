// The link's token. All tabs share it through the origin's storage.

import { shared } from "./view.js";

/** The token in use, or null while the console accepts none that this browser has. */
export const token = shared(localStorage.getItem("token"));

const isAccepted = (candidate) =>
  fetch("/api/session", { headers: { Authorization: `Bearer ${candidate}` } }).then(
    (response) => response.status !== 401,
    () => false,
  );

/** Takes the token out of the address. One from an earlier run does not replace one that works. */
export async function readLink() {
  if (!location.hash.startsWith("#token=")) return;
  // A terminal or a chat may have added a full stop or a bracket to the link.
  const [, given] = location.hash.match(/^#token=([\w-]{43})/) ?? [];
  history.replaceState(null, "", location.pathname + location.search);
  if (given && (await isAccepted(given))) {
    localStorage.setItem("token", given);
    token.set(given);
  }
}

// A new run's link differs from an open tab's address only in its fragment, or is opened in another tab.
addEventListener("hashchange", readLink);
addEventListener("storage", ({ key, newValue }) => key === "token" && newValue && token.set(newValue));
