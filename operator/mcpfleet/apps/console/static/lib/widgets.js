// The parts that pages share. Each is a native element, styled by Pico.

import icons from "../vendor/icons.js";
import { duration, inButtonWords } from "./format.js";
import { humps } from "./search.js";
import { h, html, shared, useEffect, useErrorBoundary, useId, useLayoutEffect, useRef, useState } from "./view.js";

const LONGEST_CODE = 100_000;
const TONE_ICONS = { good: "circle-check", warn: "triangle-exclamation-point", bad: "circle-x", plain: "info" };

export const STATES = {
  healthy: { label: "Healthy", icon: "circle-check", tone: "good" },
  warning: { label: "Warning", icon: "triangle-exclamation-point", tone: "warn" },
  reconnecting: { label: "Reconnecting", icon: "refresh-cw", tone: "retry" },
  unreachable: { label: "Unreachable", icon: "circle-x", tone: "bad" },
  initializing: { label: "Initializing", icon: "circle-dashed", tone: "busy" },
  disconnecting: { label: "Disconnecting", icon: "circle-minus", tone: "plain" },
  disconnected: { label: "Disconnected", icon: "circle-pause", tone: "plain" },
  unknown: { label: "Unknown", icon: "circle-dashed", tone: "plain" },
};

export function useTitle(title) {
  useEffect(() => {
    document.title = `${title} · mcpfleet`;
  }, [title]);
}

export const Icon = ({ name }) =>
  html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true">${icons[name].map((node) => h(...node))}</svg>`;

export const Tag = ({ icon, tone = "plain", children }) =>
  html`<span class="tag ${tone}">${icon && html`<${Icon} name=${icon} />`}${children}</span>`;

export function State({ state }) {
  const { label, icon, tone } = STATES[state];
  return html`<span class="tag state ${tone}"><${Icon} name=${icon} />${label}</span>`;
}

/** A busy button is not disabled, because that would drop the keyboard's focus. */
export const Button = ({ icon, kind = "quiet", busy, children, ...rest }) =>
  html`<button type="button" class=${kind} aria-busy=${Boolean(busy)} ...${rest}>
    ${icon && !busy && html`<${Icon} name=${icon} />`}${children}
  </button>`;

export const Checkbox = ({ onChange, children, ...rest }) =>
  html`<label class="check">
    <input type="checkbox" ...${rest} onChange=${(event) => onChange(event.target.checked)} />${children}
  </label>`;

/** A name such as ConnectionRefused, which may wrap between its words. */
export const Words = ({ children }) => humps(children ?? "").map((word) => html`${word}<wbr />`);

export const LinkButton = ({ icon, kind = "quiet", href, children }) =>
  html`<a class="button ${kind}" href=${href}>${icon && html`<${Icon} name=${icon} />`}${children}</a>`;

/** The operator's messages put commands in backticks, and use the CLI's words for Disconnect and Connect. */
export const Message = ({ children }) =>
  inButtonWords(children)
    .split(/`([^`\n]+)`/)
    .map((part, index) => (index % 2 ? html`<code>${part}</code>` : part));

export const Notice = ({ tone = "plain", icon = TONE_ICONS[tone], title, action, children }) =>
  html`<div class="notice ${tone}" role=${tone === "bad" ? "alert" : null}>
    <${Icon} name=${icon} />
    <div>${title && html`<strong>${title}</strong>`}<div>${children}</div></div>
    ${action}
  </div>`;

export const Failure = ({ error, title, action }) =>
  error && html`<${Notice} tone="bad" title=${title} action=${action}><p><${Message}>${error.message}<//></p><//>`;

export const Empty = ({ icon, title, children }) =>
  html`<section class="empty"><${Icon} name=${icon} /><h2>${title}</h2>${children}</section>`;

export const Loading = () => html`<p class="loading" aria-busy="true">Loading…</p>`;

/** Stands in for something that is still loading, or could not be loaded. */
export function Missing({ error, what, children }) {
  if (!error) return html`<${Loading} />`;
  const [icon, title] = {
    403: error.lapsed ? ["key-round", "Your Kubernetes credentials have lapsed"] : ["lock", `You may not see ${what}`],
    404: ["search", "Not found"],
  }[error.status] ?? ["wifi-off", `Cannot load ${what}`];
  return html`<${Empty} icon=${icon} title=${title}><p><${Message}>${error.message}<//></p>${children}<//>`;
}

/** One odd catalogue or result must not blank the page. */
export function Contained({ children }) {
  const [error] = useErrorBoundary((caught) => console.error(caught));
  return error ? html`<${Failure} title="This cannot be shown" error=${error} />` : children;
}

export const Card = ({ title, aside, children }) =>
  html`<section class="card"><header><h2>${title}</h2>${aside}</header>${children}</section>`;

/** `items` maps labels to values. Those that are undefined or false are left out. */
export const Facts = ({ items }) =>
  html`<dl class="facts">
    ${Object.entries(items)
      .filter(([, value]) => value !== undefined && value !== false)
      .map(([label, value]) => html`<div key=${label}><dt>${label}</dt><dd>${value ?? "–"}</dd></div>`)}
  </dl>`;

/** One item to a line, or false for none, which `Facts` leaves out. */
export const lines = (items) => items?.length > 0 && items.map((item) => html`<div>${item}</div>`);

export const Tabs = ({ label, tabs, current, href }) =>
  html`<nav class="tabs" aria-label=${label}>
    ${Object.entries(tabs).map(
      ([name, title]) => html`<a href=${href(name)} aria-current=${name === current ? "page" : null}>${title}</a>`,
    )}
  </nav>`;

export function Code({ label, children: source }) {
  const [whole, setWhole] = useState(false);
  const clipped = !whole && source.length > LONGEST_CODE;
  const copy = () =>
    navigator.clipboard.writeText(source).then(
      () => toast("Copied"),
      (error) => toast(error.message, "bad"),
    );
  return html`<div class="code">
    <pre tabindex="0" role="group" aria-label=${label}>${clipped ? source.slice(0, LONGEST_CODE) : source}</pre>
    <${Button} icon="copy" aria-label="Copy ${label}" title="Copy" onClick=${copy} />
    ${clipped && html`<a href="#" onClick=${prevented(() => setWhole(true))}>Show the rest</a>`}
  </div>`;
}

/** Calls `children` with the attributes that tie a control to its label, hint and error. */
export function Field({ label, aside, hint, error, children }) {
  const id = useId();
  const control = { id, "aria-describedby": `${id}-note`, "aria-invalid": error ? "true" : null };
  return html`<div class="field">
    <label for=${id}>${label}</label>
    ${aside && html`<div class="aside">${aside}</div>`}
    ${children(control)}
    <small id="${id}-note" class=${error ? "error" : ""}>${error || hint}</small>
  </div>`;
}

export function prevented(handler) {
  return (event) => {
    event.preventDefault();
    handler(event);
  };
}

/** Ignores the second click of a double click, which may land on a button that has just replaced the first. */
export const once = (handler) => (event) => event.detail > 1 || handler();

export function Dialog({ title, wide, onClose, onCancel = onClose, onSubmit, actions, children }) {
  const dialog = useRef(null);
  const id = useId();
  useLayoutEffect(() => {
    const element = dialog.current;
    element.showModal();
    return () => element.close(); // Gives the focus back.
  }, []);
  return html`<dialog ref=${dialog} onClose=${onClose} aria-labelledby=${id}>
    <form class=${wide ? "wide" : ""} onSubmit=${prevented(() => onSubmit && onSubmit())}>
      <h2 id=${id}>${title}</h2>
      <div class="stack">${children}</div>
      <footer><${Button} onClick=${onCancel}>${onSubmit ? "Cancel" : "Close"}<//>${actions}</footer>
    </form>
  </dialog>`;
}

export function useNow() {
  const [, tick] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => tick(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  return Date.now();
}

/** "5 min ago", or with `phrase` anything else made of the time that has passed. */
export function Time({ at, phrase = (ms) => (ms < 1000 ? "just now" : `${duration(ms)} ago`) }) {
  const now = useNow();
  if (!at) return "–";
  const moment = new Date(at);
  return html`<time datetime=${at} title=${moment.toLocaleString()}>${phrase(now - moment)}</time>`;
}

function remaining(elapsed) {
  const seconds = Math.round(-elapsed / 1000);
  if (seconds <= 0) return "now";
  return `in ${seconds < 60 ? "" : `${Math.floor(seconds / 60)} min `}${seconds % 60} s`;
}

export const Countdown = ({ to }) => html`<${Time} at=${to} phrase=${remaining} />`;

const latestToast = shared(null);

export function toast(message, tone = "good") {
  const shown = { message, tone };
  latestToast.set(shown);
  setTimeout(() => latestToast.get() === shown && latestToast.set(null), tone === "good" ? 4000 : 12_000);
}

export function Toasts() {
  const shown = latestToast.use();
  return html`<div class="toasts" role="status">
    ${shown && html`<p class=${shown.tone}><${Icon} name=${TONE_ICONS[shown.tone]} />${shown.message}</p>`}
  </div>`;
}

/** Says that a GitOps tool owns the resource, and so what will become of a change. */
export const Managed = ({ by, children = "will revert this edit. Make it in Git instead." }) =>
  by && html`<${Notice} tone="warn" icon="git-branch" title="Managed by ${by}">${by} ${children}<//>`;
