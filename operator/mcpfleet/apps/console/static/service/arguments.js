// The controls for the fields that schema.js finds.

import { text } from "../lib/format.js";
import { valueOf } from "../lib/json.js";
import { html } from "../lib/view.js";
import { Checkbox, Field } from "../lib/widgets.js";
import { EMPTY } from "./schema.js";

const KIND_NAMES = { lines: "one per line", json: "JSON", choice: null, choices: "any of", group: null };

const titleOf = (choice) => (typeof choice === "string" && choice) || JSON.stringify(choice);

export function Argument({ field, ...form }) {
  const { id, name, kind, required, nullable, description } = field;
  const entry = form.typed[id] ?? {};
  const change = (changes) => form.onType(id, { ...entry, ...changes });
  const about = [kind in KIND_NAMES ? KIND_NAMES[kind] : kind, required && "required"].filter(Boolean).join(", ");
  const label = html`<code>${name}</code> <small>${about}</small>`;
  // These are the values that a blank control cannot tell from leaving the field out.
  const blanks = [nullable && ["null", "null"], (!required || nullable) && EMPTY[kind] && ["empty", EMPTY[kind]]];
  const aside = blanks.filter(Boolean).map(
    ([word, json]) => html`<${Checkbox} aria-label="Send ${word} for ${name}" checked=${entry.fixed === json}
      onChange=${(checked) => change({ fixed: checked ? json : null })}>Send ${word}<//>`,
  );
  if (kind !== "group" && kind !== "choices") {
    return html`<${Field} label=${label} aside=${aside} hint=${description} error=${form.faults[id]}>
      ${(control) => html`<${Control} control=${control} field=${field} entry=${entry} change=${change} />`}
    <//>`;
  }
  return html`<fieldset class="stack">
    <legend>${label}</legend>
    <div class="aside">${aside}</div>
    ${description && html`<small>${description}</small>`}
    ${
      !entry.fixed &&
      (kind === "group"
        ? field.fields.map((member) => html`<${Argument} key=${member.id} field=${member} ...${form} />`)
        : html`<${Choices} field=${field} entry=${entry} change=${change} />`)
    }
  </fieldset>`;
}

function Control({ control, field: { kind, choices, required, nullable, fallback }, entry, change }) {
  const blank = required && nullable ? "null" : required ? "" : fallback;
  const bound = {
    ...control,
    value: entry.fixed ? "" : (entry.text ?? ""),
    onInput: (event) => change({ text: event.target.value, fixed: null }),
  };
  if (kind === "choice") {
    return html`<select ...${bound}>
      <option value="">${entry.fixed ?? (required ? blank || "Choose" : blank ? `Default (${blank})` : "Not set")}</option>
      ${choices.map((choice) => html`<option value=${JSON.stringify(choice)}>${titleOf(choice)}</option>`)}
    </select>`;
  }
  const placeholder = entry.fixed ?? blank;
  if (kind === "number" || kind === "integer") return html`<input ...${bound} placeholder=${placeholder} />`;
  return html`<textarea ...${bound} class=${kind === "json" ? "mono" : ""} rows="1" placeholder=${placeholder} />`;
}

/** The list is in the order of ticking. */
function Choices({ field, entry, change }) {
  const chosen = (valueOf(entry.text ?? "") ?? []).map((choice) => JSON.stringify(choice));
  const toggle = (json) => (checked) => {
    const next = checked ? [...chosen, json] : chosen.filter((each) => each !== json);
    change({ text: next.length ? `[${next.join(", ")}]` : "" });
  };
  return html`<div class="buttons">
    ${field.choices.map((choice) => {
      const json = JSON.stringify(choice);
      return html`<${Checkbox} checked=${chosen.includes(json)} onChange=${toggle(json)}>${titleOf(choice)}<//>`;
    })}
    ${!field.required && field.fallback && html`<small>Default: ${text(field.fallback)}</small>`}
  </div>`;
}
