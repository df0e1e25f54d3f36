// Fields that name an agent or a service.

import { fleet } from "../lib/feed.js";
import { pathOf } from "../lib/router.js";
import { html } from "../lib/view.js";
import { Field } from "../lib/widgets.js";

export const NameField = ({ value, onChange, error }) =>
  html`<${Field} label="Name" hint="Its tools are listed as name_tool." error=${error}>
    ${(control) => html`<input ...${control} required autocomplete="off" placeholder="weather" value=${value}
      onInput=${(event) => onChange(event.target.value)} />`}
  <//>`;

export function AgentField({ value, onChange, error }) {
  const hint = "An agent is a namespace. A new one is created.";
  return html`<${Field} label="Agent" hint=${hint} error=${error}>
    ${(control) => html`
      <input ...${control} list="agents" required autocomplete="off" value=${value}
        onInput=${(event) => onChange(event.target.value)} />
      <datalist id="agents">${fleet.get().agents.map(([, agent]) => html`<option value=${agent} />`)}</datalist>
    `}
  <//>`;
}

/** A borrowed service cannot be lent on, and `self` cannot borrow itself. */
export function OwnerField({ namespace, name, self, onChange }) {
  const lenders = fleet.use().rows.filter((row) => !row.owner && (!self || pathOf(row) !== pathOf(self)));
  const chosen = lenders.find(
    (row) => [row.namespace, row.agent].includes(namespace) && [row.id, row.name].includes(name),
  );
  const choose = (event) => onChange(lenders.find((row) => pathOf(row) === event.target.value));
  return html`<${Field} label="Service to borrow" hint="For a service that you cannot see, type its names below.">
    ${(control) => html`<select ...${control} value=${chosen ? pathOf(chosen) : ""} onChange=${choose}>
      <option value="">Choose a service</option>
      ${[...Map.groupBy(lenders, (row) => row.agent)].map(
        ([agent, rows]) => html`<optgroup key=${agent} label=${agent}>
          ${rows.map(
            (row) => html`<option key=${row.id} value=${pathOf(row)}>
              ${agent}/${row.name}${row.displayName && ` (${row.displayName})`}
            </option>`,
          )}
        </optgroup>`,
      )}
    </select>`}
  <//>`;
}
