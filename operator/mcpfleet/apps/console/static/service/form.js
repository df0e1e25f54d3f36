// The form for a service. A field is named by its path in the spec, as the API server names a fault.

import { html, useEffect, useRef, useState } from "../lib/view.js";
import { Button, Failure, Field, Icon, LinkButton, prevented } from "../lib/widgets.js";

export const KINDS = { http: "HTTP", stdio: "stdio", shared: "Shared" };

const OWN = ["http", "stdio"];
const MAIN = {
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
    hint: "One per line.",
    example: "-y\n@modelcontextprotocol/server-memory",
  },
  "serviceRef.namespace": {
    label: "Owner's namespace",
    kinds: ["shared"],
    required: true,
    hint: "Its owner must lend the service. The status will show the command.",
  },
  "serviceRef.name": { label: "Owner's service", kinds: ["shared"], required: true },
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

export const kindOf = (spec) => (spec.serviceRef ? "shared" : spec.url ? "http" : "stdio");

/** Without what was typed under another kind's tab. */
export const onlyOf = (kind, { fields, headers, env }) => ({
  fields: Object.fromEntries(fieldsFor(kind, { ...MAIN, ...MORE }).map(([path]) => [path, fields[path] ?? ""])),
  headers: kind === "http" ? headers : [],
  env: kind === "stdio" ? env : [],
});

const isWithin = (field, path) => field === path || field.startsWith(`${path}.`) || field.startsWith(`${path}[`);

export const faultAt = (error, path) =>
  Object.entries(error?.fields ?? {})
    .filter(([field]) => isWithin(field, path))
    .map(([, fault]) => fault)
    .join(" ");

export function ServiceForm({ kind, initial, saving, remedy, submit, back, children }) {
  const [form, setForm] = useState(initial);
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
    html`<${Pairs} title=${title} noun=${noun} rows=${form[path]} error=${faultAt(error, `spec.${path}`)}
      onChange=${(rows) => setForm((old) => ({ ...old, [path]: rows }))} />`;
  const lists = {
    headers: kind === "http" || initial.headers.length > 0,
    env: kind === "stdio" || initial.env.length > 0,
  };
  const paths = [
    ...fieldsFor(kind, { ...MAIN, ...MORE }).map(([path]) => path),
    ...Object.keys(lists).filter((path) => lists[path]),
  ];
  const places = ["metadata.name", "metadata.namespace", ...paths.map((path) => `spec.${path}`)];
  const faults = Object.entries(error?.fields ?? {});
  const unplaced = faults.filter(([field]) => !places.some((path) => isWithin(field, path)));
  const message = faults.length ? unplaced.map((pair) => pair.join(": ")).join("\n") : error?.message;

  return html`<form class="card stack" ref=${element} onSubmit=${prevented(() => saving.run(form))}>
    <div class="fields">${children}${inputs(MAIN)}</div>
    ${lists.headers && pairs("headers", "Headers", "header")}
    ${lists.env && pairs("env", "Variables", "variable")}
    <details><summary>Connection, filters and limits</summary><div class="fields">${inputs(MORE)}</div></details>
    <${Failure} title="Nothing was saved" error=${message && { message }} action=${remedy} />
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

function Pairs({ title, noun, rows, error, onChange }) {
  const change = (index, changes) => onChange(rows.with(index, { ...rows[index], ...changes }));
  return html`<fieldset class="pairs">
    <legend>${title}</legend>
    ${rows.map((row, index) => {
      const what = `${noun} ${index + 1}`;
      const { secretKeyRef, configMapKeyRef } = row.source ?? {};
      const kept =
        row.source &&
        `Unchanged, in ${secretKeyRef ? "Secret" : "ConfigMap"} ${(secretKeyRef ?? configMapKeyRef).name}`;
      const secret = Boolean(row.secret || secretKeyRef);
      return html`<div>
        <input class="mono" aria-label="Name of ${what}" placeholder="Name" spellcheck=${false} value=${row.name}
          aria-invalid=${error ? "true" : null} onInput=${(event) => change(index, { name: event.target.value })} />
        <input class="mono" aria-label="Value of ${what}" placeholder=${kept || "Value"} type=${secret ? "password" : "text"}
          autocomplete=${secret ? "new-password" : "off"} spellcheck=${false} value=${row.value}
          onInput=${(event) => change(index, { value: event.target.value })} />
        <label>
          <input type="checkbox" checked=${secret} disabled=${Boolean(secretKeyRef)}
            onChange=${(event) => change(index, { secret: event.target.checked })} />Secret
        </label>
        <${Button} kind="bare" icon="x" aria-label="Remove ${what}" onClick=${() => onChange(rows.toSpliced(index, 1))} />
      </div>`;
    })}
    ${error && html`<small class="error">${error}</small>`}
    <p>
      <${Button} icon="plus"
        onClick=${() => onChange([...rows, { name: "", value: "", secret: noun === "header" }])}>Add ${noun}<//>
      <small><${Icon} name="lock" /> What you mark, or what looks like a credential,
        goes into a Secret and is not shown again.</small>
    </p>
  </fieldset>`;
}
