// Who the gateway takes the user for, what they may use, and their own logins to servers.

import { AgentPage, agentPath } from "../lib/agents.js";
import { useLoad } from "../lib/api.js";
import { counted } from "../lib/format.js";
import { pathOf } from "../lib/router.js";
import { useSession } from "../lib/session.js";
import { html } from "../lib/view.js";
import { Card, Facts, Failure, Missing, lines } from "../lib/widgets.js";
import { LoginButton, LoginState, useLogins } from "../service/login.js";

const POLL_MS = 5000;

export const AccountPage = () =>
  html`<${AgentPage} title="Your account" about="Access rules and the audit know you by this name." Content=${Account} />`;

function Account({ agent }) {
  const { cluster, kubeconfig } = useSession();
  const logins = useLogins(agent);
  const { data: you, error } = useLoad(`${agentPath(agent)}/whoami`, { every: POLL_MS, version: logins.data });
  if (!you) return html`<${Missing} error=${error} what="your account in ${agent}" />`;
  const { namespace, services = [] } = you.agents[0] ?? {};
  const link = (id) => html`<a href="${pathOf({ namespace, id })}?tab=tools">${id}</a>`;
  return html`
    <${Card} title="Who you are">
      <${Facts} items=${{
        User: html`<b><bdi>${you.user}</bdi></b>`,
        Groups: lines(you.groups) || "None",
        [kubeconfig ? "Kubeconfig context" : "Gateway"]: cluster,
      }} />
    <//>
    <${Failure} title="Cannot load your logins" error=${namespace && logins.error} />
    ${
      logins.data?.length > 0 &&
      html`<${Card} title="Your logins">
        <ul class="entries">
          ${logins.data.map(
            (login) => html`<li key=${login.service}>
              <div>${link(login.service)} <small>${login.server}</small></div>
              <${LoginState} login=${login} />
              <${LoginButton} service=${{ namespace, id: login.service }} login=${login} onDone=${logins.reload} />
            </li>`,
          )}
        </ul>
      <//>`
    }
    <${Card} title="What you may call">
      <ul class="entries">
        ${services.map(
          ({ name, tools }) => html`<li key=${name}><div>${link(name)}</div><small>${counted(tools.length, "tool")}</small></li>`,
        )}
      </ul>
      ${!services.length && html`<p class="lead">There is no service in ${agent} that you may call.</p>`}
    <//>
  `;
}
