// Calls a tool, gets a prompt or reads a resource from a form. The input and the result are kept under `id`.

import { request, useTask } from "../lib/api.js";
import { html, useKept, useMemo, useState } from "../lib/view.js";
import { Button, Failure, Field, prevented } from "../lib/widgets.js";
import { Argument } from "./arguments.js";
import { Result } from "./result.js";
import { fieldsOf, fromJson, toJson } from "./schema.js";

/** `bodyFor` turns the arguments, as JSON text, into the body that is posted to `path`. */
export function CallForm({ id, schema, path, bodyFor, verb, isTool }) {
  const fields = useMemo(() => fieldsOf(schema), [schema]);
  const [input, setInput] = useKept(`input ${id}`, { typed: {}, json: null });
  const { typed } = input;
  const json = input.json ?? (fields ? null : "{}");
  const [faults, setFaults] = useState({});
  const call = useTask(async (args) => {
    const started = performance.now();
    return { ...(await request("POST", path, bodyFor(args))), ms: performance.now() - started };
  }, `result ${id}`);

  /** The form as JSON text, or null once its faults are shown. */
  function checked(complete) {
    const found = {};
    const args = toJson(fields, typed, found, complete);
    setFaults(found);
    return Object.keys(found).length ? null : args;
  }
  function submit() {
    const args = json ?? checked(true);
    if (args !== null) call.run(args);
    else if (!call.busy) call.clear();
  }
  function switchEditor() {
    if (json === null) return setInput({ typed, json: checked(false) });
    try {
      setInput({ typed: fromJson(fields, json), json: null });
      setFaults({});
    } catch (error) {
      setFaults({ json: `${error.message} Change the JSON, or send it from here.` });
    }
  }
  const onKeyDown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit();
  const type = (field, entry) => setInput((old) => ({ ...old, typed: { ...old.typed, [field]: entry } }));
  return html`
    <form class="call stack" onSubmit=${prevented(submit)} onKeyDown=${onKeyDown}>
      ${
        json === null
          ? fields.map(
              (field) =>
                html`<${Argument} key=${field.id} field=${field} typed=${typed} faults=${faults} onType=${type} />`,
            )
          : html`<${Field} label="Arguments as JSON" error=${faults.json}>
            ${(control) => html`<textarea ...${control} class="mono" rows="5" spellcheck=${false} value=${json}
              onInput=${(event) => (setInput({ typed, json: event.target.value }), setFaults({}))} />`}
          <//>`
      }
      <div class="buttons">
        <${Button} type="submit" kind="primary" icon="play" busy=${call.busy} title="Ctrl+Enter">${verb}<//>
        ${
          isTool &&
          fields &&
          html`<${Button} kind="bare" onClick=${switchEditor}>${json === null ? "Edit as JSON" : "Back to the form"}<//>`
        }
      </div>
    </form>
    <${Failure} title=${call.error && failureTitle(call.error, isTool)} error=${call.error} />
    ${call.data && html`<${Result} ...${call.data} />`}
  `;
}

function failureTitle({ refused, answered }, isTool) {
  if (answered) return "The answer was an error";
  if (!isTool) return "There is no answer";
  return refused ? "The tool was not called" : "There is no answer, and the call may have run";
}
