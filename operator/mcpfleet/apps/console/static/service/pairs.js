// The rows of headers or variables in the service form.

import { request } from "../lib/api.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "../lib/view.js";
import { Button, Checkbox, Icon } from "../lib/widgets.js";

const DETECTION_DELAY_MS = 200;

/** `secrets` says of each Secret whether it is the service's own, and who else reads it. */
export function Pairs({ title, noun, rows, stored, secrets, error, onChange }) {
  const element = useRef(null);
  const count = useRef(rows.length);
  useLayoutEffect(() => {
    const own = (selector) => [...element.current.querySelectorAll(selector)].at(-1);
    if (rows.length > count.current) own("input.mono").focus();
    else if (rows.length < count.current) own("button").focus();
    count.current = rows.length;
  }, [rows.length]);
  const add = () => onChange([...rows, { name: "", value: "", secret: noun === "header" || null }]);
  return html`<fieldset class="pairs" ref=${element}>
    <legend>${title}</legend>
    ${rows.map(
      (row, index) => html`<${Pair} row=${row} what="${noun} ${index + 1}" secrets=${secrets} invalid=${error}
        untouched=${stored.some((each) => each.name === row.name && each.value === row.value)}
        onChange=${(changes) => onChange(rows.with(index, { ...row, ...changes }))}
        onRemove=${() => onChange(rows.toSpliced(index, 1))} />`,
    )}
    ${error && html`<small class="error">${error}</small>`}
    <p>
      <${Button} icon="plus" onClick=${add}>Add ${noun}<//>
      <small><${Icon} name="lock" /> A value that is ticked goes into a Secret and is not shown again.</small>
    </p>
  </fieldset>`;
}

/** Whether the console would take the row for a credential. */
function useDetection({ name, value }, wanted) {
  const [detected, setDetected] = useState(false);
  useEffect(() => {
    if (!wanted || !value) return setDetected(false);
    let current = true;
    const ask = () =>
      request("POST", "/credential", { name, value }).then(
        (is) => current && setDetected(is),
        () => {},
      );
    const timer = setTimeout(ask, DETECTION_DELAY_MS);
    return () => {
      current = false;
      clearTimeout(timer);
    };
  }, [name, value, wanted]);
  return detected;
}

function Pair({ row, what, untouched, secrets, invalid, onChange, onRemove }) {
  const detected = useDetection(row, row.secret == null && !untouched);
  const { secretKeyRef, configMapKeyRef } = row.source ?? {};
  const isKept = Boolean(secretKeyRef) && !row.value;
  const secret = isKept || (row.secret ?? detected);
  const scheme = row.template?.split("$(")[0] ?? "";
  const place = row.source && `${secretKeyRef ? "Secret" : "ConfigMap"} ${(secretKeyRef ?? configMapKeyRef).name}`;
  const note = row.source && row.value && replacement(row, place, secret, scheme, secrets?.[secretKeyRef?.name]);
  // A textarea keeps the line breaks of a pasted key, which an input would drop.
  return html`<div>
    <input class="mono" aria-label="Name of ${what}" placeholder="Name" spellcheck=${false} value=${row.name}
      aria-invalid=${invalid ? "true" : null} onInput=${(event) => onChange({ name: event.target.value })} />
    <textarea class="mono ${secret && row.value ? "concealed" : ""}" rows="1" aria-label="Value of ${what}"
      placeholder=${place ? `${scheme}•••• (in ${place})` : "Value"} autocomplete="off" spellcheck=${false}
      value=${row.value} onInput=${(event) => onChange({ value: event.target.value })} />
    <${Checkbox} aria-label="Secret ${what}" checked=${secret} disabled=${isKept}
      onChange=${(checked) => onChange({ secret: checked })}>Secret<//>
    <${Button} kind="bare" icon="x" aria-label="Remove ${what}" onClick=${onRemove} />
    ${note && html`<small>${note}</small>`}
  </div>`;
}

/** What saving a new value will do to the old one. */
function replacement({ source: { secretKeyRef }, value }, place, secret, scheme, { own, readers = [] } = {}) {
  if (!secret || !secretKeyRef) return `The value will no longer come from the ${place}.`;
  const whole =
    !value.trimStart().startsWith(scheme) && `This is sent as the whole header, without "${scheme.trim()}".`;
  const others = readers.join(", ");
  const effect = own
    ? others && `The old value stays in use by ${others}.`
    : `This replaces the key ${secretKeyRef.key} in the ${place}${others && `, which is also used by ${others}`}.
      To leave that Secret as it is, remove this row and add a new one.`;
  return [whole, effect].filter(Boolean).join(" ");
}
