// The form that adds a service of a class: a server that the platform team has approved.

import { useLoad, useTask } from "../lib/api.js";
import { go, param, withParams } from "../lib/router.js";
import { html, useState } from "../lib/view.js";
import { Button, Checkbox, Empty, Failure, Field, LinkButton, Missing, prevented } from "../lib/widgets.js";
import { AgentField, NameField } from "./agent.js";
import { faultAt, verdictOf } from "./form.js";

/** `add(path, body)` creates the service. */
export function FromClass({ agent, onAgent, add }) {
  // Classes are the same for every agent, so typing another does not load them again.
  const [asker, setAsker] = useState(agent);
  const { data: classes, error } = useLoad(`/classes?${new URLSearchParams({ agent: asker })}`);
  if (!classes) {
    return html`<${Missing} error=${error} what="the classes">
      <form class="stack" onSubmit=${prevented(() => setAsker(agent))}>
        <${AgentField} value=${agent} onChange=${onAgent} /><${Button} type="submit">Ask as this agent<//>
      </form>
    <//>`;
  }
  if (!classes.length) {
    return html`<${Empty} icon="boxes" title="No classes yet">
      <p>A class is a server that your platform team has approved, as an McpServiceClass.</p>
    <//>`;
  }
  const chosen = classes.find((each) => each.name === param("class")) ?? classes[0];
  const choose = (event) => go(withParams({ class: event.target.value }), { replace: true });
  return html`<div class="card stack">
    <${Field} label="Class" hint=${chosen.description}>
      ${(control) => html`<select ...${control} value=${chosen.name} onChange=${choose}>
        ${classes.map(({ name }) => html`<option key=${name} value=${name}>${name}</option>`)}
      </select>`}
    <//>
    <${ClassForm} key=${chosen.name} chosen=${chosen} agent=${agent} onAgent=${onAgent} add=${add} />
  </div>`;
}

function ClassForm({ chosen, agent, onAgent, add }) {
  const [name, setName] = useState(chosen.name);
  const [typed, setTyped] = useState(new Map());
  const saving = useTask(() => {
    const given = [...typed].filter(([, { value, ref }]) => value || ref);
    const values = Object.fromEntries(given.filter(([, { ref }]) => !ref).map(([key, { value }]) => [key, value]));
    const secretKeys = Object.fromEntries(given.filter(([, { ref }]) => ref).map(([key, { ref }]) => [key, ref]));
    return add(`/classes/${chosen.name}/services`, { agent, name, values, secretKeys });
  });
  const { error } = saving;
  const [nameFault, agentFault] = ["metadata.name", "metadata.namespace"].map((path) => faultAt(error, path));
  return html`<form class="stack" onSubmit=${prevented(() => saving.run())}>
    <div class="fields">
      <${NameField} value=${name} onChange=${setName} error=${nameFault} />
      <${AgentField} value=${agent} onChange=${onAgent} error=${agentFault} />
    </div>
    ${chosen.variables.map(
      (variable) => html`<${Variable} key=${variable.name} variable=${variable} typed=${typed.get(variable.name) ?? {}}
        onChange=${(changes) => setTyped((old) => new Map(old).set(variable.name, { ...old.get(variable.name), ...changes }))} />`,
    )}
    <${Failure} title=${verdictOf(error)} error=${!nameFault && !agentFault && error} />
    <footer>
      <${LinkButton} href="/">Cancel<//>
      <${Button} type="submit" kind="primary" busy=${saving.busy}>Add service<//>
    </footer>
  </form>`;
}

/** A variable takes a `value`, or the `ref` of a key in a Secret that exists. */
function Variable({ variable, typed: { value = "", ref }, onChange }) {
  const { name, description, required, secret = true } = variable;
  const notes = ref
    ? ["Name a Secret in the agent's namespace, and its key."]
    : [!required && "Optional.", secret && "It goes into a Secret."];
  const hint = [description?.replace(/[^.!?]$/, "$&."), ...notes].filter(Boolean).join(" ");
  const aside = html`<${Checkbox} aria-label="Read ${name} from a Secret" checked=${Boolean(ref)}
    onChange=${(checked) => onChange({ ref: checked && { name: "", key: "" } })}>From a Secret<//>`;
  const part = (key, label) => html`<input class="mono" required aria-label="${label} for ${name}" placeholder=${label}
    spellcheck=${false} value=${ref[key]} onInput=${(event) => onChange({ ref: { ...ref, [key]: event.target.value.trim() } })} />`;
  // A textarea keeps the line breaks of a pasted key, which an input would drop.
  return html`<${Field} label=${name} hint=${hint} aside=${secret && aside}>
    ${(control) =>
      ref
        ? html`<div class="fields">${part("name", "Secret's name")}${part("key", "Key")}</div>`
        : html`<textarea ...${control} class="mono ${secret && value ? "concealed" : ""}" rows="1" required=${required}
          placeholder=${variable.default} autocomplete="off" spellcheck=${false} value=${value}
          onInput=${(event) => onChange({ value: event.target.value })} />`}
  <//>`;
}
