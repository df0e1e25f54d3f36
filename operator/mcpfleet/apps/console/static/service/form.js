// The form for a service. A field is named by its path in the spec, as the API server names a fault.

import { html, useEffect, useRef } from "../lib/view.js";
import { Button, Checkbox, Failure, Field, LinkButton, prevented } from "../lib/widgets.js";
import { OwnerField } from "./agent.js";
import { Pairs } from "./pairs.js";

export const KINDS = { http: "HTTP", stdio: "stdio", shared: "Shared" };

const OWN = ["http", "stdio"];
const MAIN = {
  "serviceRef.namespace": {
    label: "Owner's namespace",
    kinds: ["shared"],
    required: true,
    hint: "Its owner must lend the service. The status will show the command.",
  },
  "serviceRef.name": { label: "Owner's service", kinds: ["shared"], required: true },
  displayName: { label: "Display name", hint: "For people. Optional." },
  description: { label: "Description", prose: true, hint: "What the server is for. Optional." },
  url: { label: "URL", kinds: ["http"], required: true, wide: true, mono: true, example: "https://example.com/mcp" },
  command: {
    label: "Command",
    kinds: ["stdio"],
    mono: true,
    example: "npx",
    hint: "The program alone. Optional with an image.",
  },
  image: { label: "Image", kinds: ["stdio"], mono: true, hint: "A container image. Optional for npx and uvx." },
  args: {
    label: "Arguments",
    kinds: ["stdio"],
    wide: true,
    lines: true,
    hint: "One per line, or a JSON list. $(NAME) reads a variable, and $$(NAME) is the text $(NAME).",
    example: "-y\n@modelcontextprotocol/server-memory",
  },
};
const MORE = {
  transport: {
    label: "Transport",
    kinds: ["http"],
    choices: { "": "Detect it", "streamable-http": "Streamable HTTP", sse: "SSE" },
  },
  workingDir: { label: "Working directory", kinds: ["stdio"], mono: true },
  session: {
    label: "Connection",
    kinds: OWN,
    choices: { "": "One for this agent", PerCaller: "One for each caller", Stateless: "One for everyone (stateless)" },
  },
  keepAlive: {
    label: "When idle",
    kinds: OWN,
    choices: { "": "Stay connected", false: "Disconnect until it is used" },
  },
  "health.interval": { label: "Time between checks", kinds: OWN, example: "10s" },
  "tools.allow": {
    label: "Allowed tools",
    lines: true,
    example: "get_*",
    hint: "One pattern per line. Empty allows all.",
  },
  "tools.deny": { label: "Denied tools", lines: true, example: "delete_*", hint: "These win over allowed ones." },
  "limits.callsPerSecond": { label: "Calls per second", example: "No limit" },
  "limits.callsInFlight": { label: "Calls at once", example: "512" },
  "limits.perCaller.callsPerSecond": { label: "Calls per second, per caller", example: "No limit" },
  "limits.perCaller.callsInFlight": { label: "Calls at once, per caller", example: "256" },
  "timeouts.call": { label: "Call timeout", kinds: OWN, example: "60s" },
};

const fieldsFor = (kind, table) => Object.entries(table).filter(([, { kinds }]) => kinds?.includes(kind) ?? true);

export const kindOf = (spec) => (spec.className ? "class" : spec.serviceRef ? "shared" : spec.url ? "http" : "stdio");

/** Without what was typed under another kind's tab. */
export const onlyOf = (kind, { fields, headers, env, verbatim }) => ({
  verbatim,
  fields: Object.fromEntries(fieldsFor(kind, { ...MAIN, ...MORE }).map(([path]) => [path, fields[path] ?? ""])),
  headers: kind === "http" ? headers : [],
  env: kind === "stdio" ? env : [],
});

export const labelOf = (part, name) =>
  part === "fields" ? ({ ...MAIN, ...MORE }[name]?.label ?? name) : `${part === "env" ? "Variable" : "Header"} ${name}`;

const isWithin = (field, path) => field === path || field.startsWith(`${path}.`) || field.startsWith(`${path}[`);

export const faultAt = (error, path) =>
  Object.entries(error?.fields ?? {})
    .filter(([field]) => isWithin(field, path))
    .map(([, fault]) => fault)
    .join(" ");

export const verdictOf = (error) =>
  error?.refused ? "Nothing was saved" : "It may have been saved. Look at the service before you try again.";

/** `stored` is the form as it was opened, and `self` the service that is being edited. */
export function ServiceForm({ kind, self, stored, form, setForm, secrets, saving, conflict, submit, back, children }) {
  const element = useRef(null);
  const { error } = saving;
  useEffect(() => {
    const first = error && element.current.querySelector("[aria-invalid=true]");
    first?.closest("details")?.setAttribute("open", "");
    first?.focus();
  }, [error]);

  const inputs = (table) =>
    fieldsFor(kind, table).map(
      ([
        path,
        field,
      ]) => html`<${Input} key=${path} ...${field} value=${form.fields[path] ?? ""} error=${faultAt(error, `spec.${path}`)}
        onChange=${(value) => setForm((old) => ({ ...old, fields: { ...old.fields, [path]: value } }))} />`,
    );
  const pairs = (path, title, noun) =>
    html`<${Pairs} title=${title} noun=${noun} rows=${form[path]} stored=${stored[path]} secrets=${secrets}
      error=${faultAt(error, `spec.${path}`)}
      onChange=${(rows) => setForm((old) => ({ ...old, [path]: rows }))} />`;
  const lists = {
    headers: kind === "http" || stored.headers.length > 0,
    env: kind === "stdio" || kind === "class" || stored.env.length > 0,
  };
  const paths = [
    ...fieldsFor(kind, { ...MAIN, ...MORE }).map(([path]) => path),
    ...Object.keys(lists).filter((path) => lists[path]),
  ];
  const places = ["metadata.name", "metadata.namespace", ...paths.map((path) => `spec.${path}`)];
  const faults = Object.entries(error?.fields ?? {});
  const unplaced = faults.filter(([field]) => !places.some((path) => isWithin(field, path)));
  const message = faults.length ? unplaced.map((pair) => pair.join(": ")).join("\n") : error?.message;
  const borrow = (row) => {
    const chosen = { "serviceRef.namespace": row?.agent ?? "", "serviceRef.name": row?.name ?? "" };
    setForm((old) => ({ ...old, fields: { ...old.fields, ...chosen } }));
  };
  const owner =
    kind === "shared" &&
    html`<div class="wide"><${OwnerField} self=${self} onChange=${borrow}
      namespace=${form.fields["serviceRef.namespace"]} name=${form.fields["serviceRef.name"]} /></div>`;

  return html`<form class="card stack" ref=${element} onSubmit=${prevented(() => saving.run())}>
    <div class="fields">${children}${owner}${inputs(MAIN)}</div>
    ${
      OWN.includes(kind) &&
      html`<${Checkbox} checked=${Boolean(form.verbatim)} onChange=${(verbatim) => setForm((old) => ({ ...old, verbatim }))}>
        ${kind === "http" ? "The URL holds" : "The arguments hold"} no secret
        <small>Otherwise, whatever looks like a credential there goes into a Secret.</small>
      <//>`
    }
    ${lists.headers && pairs("headers", "Headers", "header")}
    ${lists.env && pairs("env", "Variables", "variable")}
    <details>
      <summary>${kind === "class" ? "Filters and limits" : "Connection, filters and limits"}</summary>
      <div class="fields">${inputs(MORE)}</div>
    </details>
    ${conflict || html`<${Failure} title=${verdictOf(error)} error=${message && { message }} />`}
    <footer>
      <${LinkButton} href=${back}>Cancel<//>
      <${Button} type="submit" kind="primary" busy=${saving.busy}>${submit}<//>
    </footer>
  </form>`;
}

function Input({ label, hint, example, required, wide, mono, lines, prose, choices, value, error, onChange }) {
  const bound = { value, required, onInput: (event) => onChange(event.target.value) };
  const typing = { placeholder: example, class: mono || lines ? "mono" : "", spellcheck: false, autocomplete: "off" };
  function draw(control) {
    if (!choices) return html`<${lines || prose ? "textarea" : "input"} ...${control} ...${bound} ...${typing} />`;
    // A manifest may spell the default out.
    return html`<select ...${control} ...${bound} value=${value in choices ? value : ""}>
      ${Object.entries(choices).map(([choice, title]) => html`<option value=${choice}>${title}</option>`)}
    </select>`;
  }
  return html`<div class=${wide ? "wide" : ""}><${Field} label=${label} hint=${hint} error=${error}>${draw}<//></div>`;
}
