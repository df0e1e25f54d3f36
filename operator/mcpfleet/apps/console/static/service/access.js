// A service's access rules, and those of its class.

import { useLoad } from "../lib/api.js";
import { revealed } from "../lib/format.js";
import { pathOf } from "../lib/router.js";
import { html } from "../lib/view.js";
import { Card, Empty, Facts, Missing, Notice, Tag, lines } from "../lib/widgets.js";

const code = (source) => html`<code>${revealed(source)}</code>`;

export const subjects = (all) =>
  lines(all.map(({ kind, name, namespace }) => html`<bdi>${namespace && `${namespace}/`}${name}</bdi> <small>${kind}</small>`));

export function Access({ service }) {
  const { owner, className, spec } = service;
  return html`
    ${
      owner &&
      html`<${Notice} icon="share-2">
        A call must also pass <a href="${pathOf(owner)}?tab=access">the rules of this service's owner</a>.
      <//>`
    }
    ${className && html`<${ClassRules} service=${service} />`}
    ${
      spec.access
        ? html`<${Rules} rules=${spec.access} />`
        : html`<${Empty} icon="users" title="No access rules${owner || className ? " of its own" : ""}">
          <p>RBAC decides who may call it. Set <code>spec.access</code> to narrow that, or to ask for approval.</p>
        <//>`
    }
  `;
}

function ClassRules({ service: { namespace, className, classVersion } }) {
  const { data, error } = useLoad(`/classes?agent=${namespace}`, { version: classVersion });
  if (!data) return html`<${Missing} error=${error} what="its class's rules" />`;
  const { access, version } = data.find((each) => each.name === className) ?? {};
  return html`
    ${
      version > classVersion &&
      html`<${Notice} tone="warn">
        This page shows version ${version} of the class. The service still runs version ${classVersion}.
      <//>`
    }
    ${access && html`<${Rules} rules=${access} whose=" of the class ${className}" />`}
  `;
}

function Rules({ rules, whose = "" }) {
  if (!rules.length) return html`<${Notice} tone="warn" icon="lock">The list of rules${whose} is empty, so it allows nothing.<//>`;
  return html`
    <p class="lead">A call must match one of these rules${whose}. If any that it matches has approvers, it waits for one.</p>
    <div class="rules">${rules.map((rule, index) => html`<${Rule} rule=${rule} title="Rule ${index + 1}${whose}" />`)}</div>
  `;
}

function Rule({ rule, title }) {
  const coversAll = !(rule.tools || rule.prompts || rule.resources);
  const globs = (patterns) => (coversAll ? "All" : lines(patterns?.map(code)) || "None");
  const aside = rule.approvers && html`<${Tag} tone="warn" icon="shield-exclamation-point">Needs approval<//>`;
  return html`<${Card} title=${title} aside=${aside}>
    <${Facts} items=${{
      For: rule.subjects ? subjects(rule.subjects) || "Nobody" : "Every caller",
      Tools: html`${globs(rule.tools)}${rule.readOnly && html`<div><small>Only those that say they only read</small></div>`}`,
      Prompts: globs(rule.prompts),
      Resources: globs(rule.resources),
      When: rule.when ? code(rule.when) : undefined,
      Approvers: rule.approvers ? subjects(rule.approvers) : undefined,
    }} />
  <//>`;
}
