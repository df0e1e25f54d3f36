// Adding a service, and editing one.

import { request, useLoad, useTask } from "../lib/api.js";
import { fleet, follow } from "../lib/feed.js";
import { go, param, pathOf, withParams } from "../lib/router.js";
import { useSession } from "../lib/session.js";
import { html, useState } from "../lib/view.js";
import { Button, Facts, Managed, Notice, Tabs, toast, useTitle } from "../lib/widgets.js";
import { AgentField, NameField } from "../service/agent.js";
import { KINDS, ServiceForm, faultAt, kindOf, labelOf, onlyOf } from "../service/form.js";
import { FromClass } from "../service/from-class.js";
import { Paste } from "./paste.js";
import { Crumbs, MissingService } from "./service.js";

const BLANK = { fields: {}, headers: [], env: [] };

const announce = (verb, { name, warnings }) =>
  warnings.length ? toast(`${verb} ${name}. ${warnings.join(" ")}`, "warn") : toast(`${verb} ${name}`);

async function add(path, body) {
  const saved = await request("POST", path, body);
  follow(saved.namespace);
  announce("Added", saved);
  go(pathOf(saved));
}

export function NewPage() {
  const session = useSession();
  useTitle("Add a service");
  fleet.use();
  const tabs = { ...KINDS, class: "From a class", paste: "Paste an mcp.json" };
  const kind = Object.hasOwn(tabs, param("kind")) ? param("kind") : "http";
  const [agent, setAgent] = useState(param("agent") || session.agent);
  const [name, setName] = useState("");
  const [form, setForm] = useState(BLANK);
  const chooseAgent = (typed) => (setAgent(typed), go(withParams({ agent: typed }), { replace: true }));
  const saving = useTask(() => add("/services", { ...onlyOf(kind, form), agent, name }));
  const special = {
    class: html`<${FromClass} agent=${agent} onAgent=${chooseAgent} add=${add} />`,
    paste: html`<${Paste} agent=${agent} onAgent=${chooseAgent} />`,
  };
  return html`<div class="narrow">
    <${Crumbs}><span>Add a service</span><//>
    <header class="heading"><h1>Add a service</h1></header>
    <${Tabs} label="Kind" tabs=${tabs} current=${kind} href=${(each) => withParams({ kind: each })} />
    ${
      special[kind] ??
      html`<${ServiceForm} kind=${kind} stored=${BLANK} form=${form} setForm=${setForm} saving=${saving}
        submit="Add service" back="/">
        <${NameField} value=${name} onChange=${setName} error=${faultAt(saving.error, "metadata.name")} />
        <${AgentField} value=${agent} onChange=${chooseAgent} error=${faultAt(saving.error, "metadata.namespace")} />
      <//>`
    }
  </div>`;
}

export function EditPage({ path }) {
  const { data: service, error } = useLoad(`${path}/form`);
  useTitle(`Edit ${service?.name ?? ""}`);
  if (!service) return html`<${MissingService} error=${error} />`;
  return html`<div class="narrow">
    <${Crumbs} service=${service}><a href=${path}><bdi>${service.name}</bdi></a><span>Edit</span><//>
    <header class="heading">
      <div><h1>Edit <bdi>${service.name}</bdi></h1><p>Whatever this form does not show stays as it is.</p></div>
    </header>
    <${Managed} by=${service.manager} />
    ${
      service.className &&
      html`<${Notice} icon="boxes">
        The class ${service.className} decides how this server runs, and which variables it takes.
      <//>`
    }
    <${EditForm} service=${service} path=${path} />
  </div>`;
}

/** The console merges the changes from `base` to `form` into whatever is stored when they are saved. */
function EditForm({ service, path }) {
  const [base, setBase] = useState(service.form);
  const [form, setForm] = useState(service.form);
  const { data: secrets } = useLoad(`${path}/secrets`, { version: base });
  const saving = useTask(async () => {
    announce("Saved", await request("PUT", path, { base, form }));
    go(path);
  });
  const { merge } = saving.error ?? {};
  const settle = (winner) => () => {
    setBase(saving.error.base);
    setForm(merge[winner]);
    saving.clear();
  };
  // Typing makes the merged forms out of date. The next save merges again.
  const type = (change) => (merge && saving.clear(), setForm(change));
  const conflict = merge && html`<${Overlaps} overlaps=${merge.overlaps} settle=${settle} />`;
  return html`<${ServiceForm} kind=${kindOf(service.spec)} self=${service} stored=${base} form=${form} setForm=${type}
    secrets=${secrets} saving=${saving} conflict=${conflict} submit="Save changes" back=${path} />`;
}

function Overlaps({ overlaps, settle }) {
  const describe = (theirs) =>
    theirs === null ? "Removed" : theirs.source ? "A new secret value" : html`<code>${theirs.value ?? theirs}</code>`;
  const items = Object.fromEntries(overlaps.map(({ part, name, theirs }) => [labelOf(part, name), describe(theirs)]));
  return html`<${Notice} tone="bad" title="Someone else changed the same settings, so nothing was saved">
    <p>These are their values. Choose whose to keep, and save again. Your other changes stay either way.</p>
    <${Facts} items=${items} />
    <div class="buttons">
      <${Button} onClick=${settle("mine")}>Keep mine<//>
      <${Button} onClick=${settle("theirs")}>Use theirs<//>
    </div>
  <//>`;
}
