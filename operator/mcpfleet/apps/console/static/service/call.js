// Calls a tool from a form, and shows what came back.

import { request, useTask } from "../lib/api.js";
import { latency, pretty, text } from "../lib/format.js";
import { pathOf } from "../lib/router.js";
import { html, useMemo, useState } from "../lib/view.js";
import { Button, Code, Failure, Field, Tag, prevented } from "../lib/widgets.js";
import { fieldsOf, toJson } from "./schema.js";

const KIND_NAMES = { lines: "one per line", json: "JSON", choice: null, group: null };

export function CallForm({ service, tool }) {
  const fields = useMemo(() => fieldsOf(tool.inputSchema), []);
  const [typed, setTyped] = useState({});
  const [faults, setFaults] = useState({});
  const [json, setJson] = useState(fields ? null : "{}");
  const call = useTask(async (args) => {
    const started = performance.now();
    const result = await request("POST", `${pathOf(service)}/call`, { tool: tool.name, arguments: args });
    return { ...result, ms: performance.now() - started };
  });
  function submit() {
    const found = {};
    const args = json ?? toJson(fields, typed, found);
    setFaults(found);
    if (Object.keys(found).length) call.clear();
    else call.run(args);
  }
  const onKeyDown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit();
  const type = (id, value) => setTyped((old) => ({ ...old, [id]: value }));
  return html`
    <form class="call stack" onSubmit=${prevented(submit)} onKeyDown=${onKeyDown}>
      ${
        json === null
          ? fields.map((field) => html`<${Argument} field=${field} typed=${typed} faults=${faults} onType=${type} />`)
          : html`<${Field} label="Arguments as JSON">
            ${(control) => html`<textarea ...${control} class="mono" rows="5" spellcheck=${false} value=${json}
              onInput=${(event) => setJson(event.target.value)} />`}
          <//>`
      }
      <div class="buttons">
        <${Button} type="submit" kind="primary" icon="play" busy=${call.busy} title="Ctrl+Enter">Call tool<//>
        ${
          fields &&
          html`<${Button} kind="bare" onClick=${() => setJson(json === null ? toJson(fields, typed, {}) : null)}>
          ${json === null ? "Edit as JSON" : "Back to the form"}
        <//>`
        }
      </div>
    </form>
    <${Failure} title="The call failed" error=${call.error} />
    ${call.data && html`<${Result} ...${call.data} />`}
  `;
}

function Argument({ field, ...form }) {
  const { id, name, kind, required, description, fallback } = field;
  const about = [kind in KIND_NAMES ? KIND_NAMES[kind] : kind, required && "required"].filter(Boolean).join(", ");
  const label = html`<code>${name}</code> <small>${about}</small>`;
  if (kind === "group") {
    return html`<fieldset class="stack">
      <legend>${label}</legend>
      ${description && html`<small>${description}</small>`}
      ${field.fields.map((member) => html`<${Argument} field=${member} ...${form} />`)}
    </fieldset>`;
  }
  const bound = { value: form.typed[id] ?? "", onInput: (event) => form.onType(id, event.target.value) };
  function draw(control) {
    if (kind === "choice") {
      return html`<select ...${control} ...${bound}>
        <option value="">${fallback ? `Default (${fallback})` : "Not set"}</option>
        ${field.choices.map(
          (choice, index) => html`<option value=${index}>${text(choice) || JSON.stringify(choice)}</option>`,
        )}
      </select>`;
    }
    if (kind === "number" || kind === "integer")
      return html`<input ...${control} ...${bound} placeholder=${fallback} />`;
    return html`<textarea ...${control} ...${bound} class=${kind === "json" ? "mono" : ""} rows="1"
      placeholder=${fallback} />`;
  }
  return html`<${Field} label=${label} hint=${description} error=${form.faults[id]}>${draw}<//>`;
}

function Result({ isError, refusal, content, structured, ms }) {
  const retry =
    typeof refusal?.retryAfter === "number" && html`<small>Try again in ${Math.ceil(refusal.retryAfter)} s</small>`;
  return html`<section class="result stack" aria-label="Result">
    <p class="standing" role="status">
      <${Tag} tone=${isError ? "bad" : "good"} icon=${isError ? "circle-x" : "circle-check"}>
        ${isError ? text(refusal?.reason) || "The tool failed" : "Success"}
      <//>
      <small>${latency(ms)}</small>
      ${retry}
    </p>
    ${content.map((block) => html`<${Block} block=${block} />`)}
    ${structured && html`<div><h3>Structured result</h3><${Code} label="the structured result">${structured}<//></div>`}
    ${!content.length && !structured && html`<p>The result is empty.</p>`}
  </section>`;
}

/** Media come only from the result's own bytes. A link in a result is shown, and never followed. */
function Block({ block }) {
  const { text: words, data, blob = data, mimeType, uri } = block.resource ?? block;
  const [, medium] = text(mimeType).match(/^(image|audio)\/[\w.+-]+$/) ?? [];
  const source = typeof blob === "string" && `data:${mimeType};base64,${blob}`;
  return html`<div>
    ${uri && html`<h3>${text(uri)}</h3>`}
    ${
      source && medium === "image"
        ? html`<img src=${source} alt="An image from the tool" />`
        : source && medium
          ? html`<audio src=${source} controls />`
          : html`<${Code} label="the result">${typeof words === "string" ? words : pretty(block)}<//>`
    }
  </div>`;
}
