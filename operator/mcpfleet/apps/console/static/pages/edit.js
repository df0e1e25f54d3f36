// Adding a service, and editing one.

import { request, useLoad, useTask } from "../lib/api.js";
import { fleet, follow } from "../lib/feed.js";
import { go, param, pathOf, withParams } from "../lib/router.js";
import { html, useReducer, useState } from "../lib/view.js";
import { Button, Field, Managed, Tabs, toast, useTitle } from "../lib/widgets.js";
import { KINDS, ServiceForm, faultAt, kindOf, onlyOf } from "../service/form.js";
import { Paste } from "./paste.js";
import { Crumbs, MissingService } from "./service.js";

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

export function NewPage({ session }) {
  useTitle("Add a service");
  fleet.use();
  const tabs = { ...KINDS, paste: "Paste an mcp.json" };
  const kind = Object.hasOwn(tabs, param("kind")) ? param("kind") : "http";
  const [agent, setAgent] = useState(param("agent") || session.agent);
  return html`<div class="narrow">
    <${Crumbs}><span>Add a service</span><//>
    <header class="heading"><h1>Add a service</h1></header>
    <${Tabs} label="Kind" tabs=${tabs} current=${kind} href=${(name) => withParams({ kind: name })} />
    <${kind === "paste" ? Paste : NewForm} kind=${kind} agent=${agent} onAgent=${setAgent} />
  </div>`;
}

function NewForm({ kind, agent, onAgent }) {
  const [name, setName] = useState("");
  const saving = useTask(async (form) => {
    const saved = await request("POST", "/services", { ...onlyOf(kind, form), agent, name });
    follow(saved.namespace);
    toast(`Added ${saved.name}`);
    go(pathOf(saved));
  });
  const blank = { fields: {}, headers: [], env: [] };
  return html`<${ServiceForm} kind=${kind} initial=${blank} saving=${saving} submit="Add service" back="/">
    <${Field} label="Name" hint="Its tools are listed as name_tool." error=${faultAt(saving.error, "metadata.name")}>
      ${(control) => html`<input ...${control} required autocomplete="off" placeholder="weather" value=${name}
        onInput=${(event) => setName(event.target.value)} />`}
    <//>
    <${AgentField} value=${agent} onChange=${onAgent} error=${faultAt(saving.error, "metadata.namespace")} />
  <//>`;
}

export function EditPage({ path }) {
  const [loads, reload] = useReducer((count) => count + 1, 0);
  const { data: service, error } = useLoad(`${path}/form`, { version: loads });
  useTitle(`Edit ${service?.name ?? ""}`);
  if (error || !service) return html`<${MissingService} error=${error} />`;
  return html`<div class="narrow">
    <${Crumbs} service=${service}><a href=${path}><bdi>${service.name}</bdi></a><span>Edit</span><//>
    <header class="heading">
      <div><h1>Edit <bdi>${service.name}</bdi></h1><p>Whatever this form does not show stays as it is.</p></div>
    </header>
    <${Managed} by=${service.manager} />
    <${EditForm} key=${service.version} service=${service} path=${path} onReload=${reload} />
  </div>`;
}

function EditForm({ service, path, onReload }) {
  const saving = useTask(async (form) => {
    await request("PUT", path, { ...form, version: service.version });
    toast(`Saved ${service.name}`);
    go(path);
  });
  const remedy = saving.error?.status === 409 && html`<${Button} onClick=${onReload}>Start over from theirs<//>`;
  return html`<${ServiceForm} kind=${kindOf(service.spec)} initial=${service.form} saving=${saving} remedy=${remedy}
    submit="Save changes" back=${path} />`;
}
