// The user's own login to a server. The gateway exchanges the code, so no token reaches this machine.

import { agentPath } from "../lib/agents.js";
import { request, useLoad, useTask } from "../lib/api.js";
import { go, param, pathOf } from "../lib/router.js";
import { html, useEffect, useReducer } from "../lib/view.js";
import { Button, Dialog, Empty, Failure, LinkButton, Loading, Notice, Tag, once, toast, useTitle } from "../lib/widgets.js";

const POLL_MS = 5000;
const LOGIN_STATES = {
  LoggedIn: { tone: "good", label: "Logged in", title: "You are logged in" },
  LoginRequired: { tone: "warn", label: "Not logged in", title: "Log in to use this service" },
  LoginExpired: { tone: "warn", label: "Expired", title: "Your login has expired" },
};

export function useLogins(agent) {
  const [version, reload] = useReducer((count) => count + 1, 0);
  return { ...useLoad(`${agentPath(agent)}/logins`, { every: POLL_MS, version }), reload };
}

export const LoginState = ({ login: { state } }) =>
  html`<${Tag} icon="key-round" tone=${LOGIN_STATES[state].tone}>${LOGIN_STATES[state].label}<//>`;

export function LoginButton({ service, login, onDone }) {
  const path = pathOf(service);
  const isIn = login.state === "LoggedIn";
  const task = useTask(async () => {
    if (isIn) {
      await request("POST", `${path}/logout`);
      toast(`Logged out of ${service.id}`);
      return onDone();
    }
    const { url, state, ticket } = await request("POST", `${path}/login`);
    // Only this tab can complete the login, when the issuer sends it back.
    sessionStorage.setItem(`login ${state}`, JSON.stringify({ path, ticket, back: location.pathname + location.search }));
    location.assign(url);
  });
  return html`
    <${Button} kind=${isIn ? "quiet" : "primary"} busy=${task.busy} onClick=${once(task.run)}>${isIn ? "Log out" : "Log in"}<//>
    ${task.error && html`<${Dialog} title="That did not work" onClose=${task.clear}><${Failure} error=${task.error} /><//>`}
  `;
}

/** On a service's page. Only the gateway knows whether a class or an owner asks for personal logins. */
export function LoginNotice({ service, onDone }) {
  const { data, reload } = useLogins(service.namespace);
  const login = data?.find((each) => each.service === service.id);
  if (!login) return null;
  const { tone, title } = LOGIN_STATES[login.state];
  const button = html`<${LoginButton} service=${service} login=${login} onDone=${() => (reload(), onDone())} />`;
  return html`<${Notice} tone=${tone} icon="key-round" title=${title} action=${button}>
    Your calls carry your own token to ${login.server}, and you see the tools that it shows you.
  <//>`;
}

/** The redirect URI. */
export function CallbackPage() {
  useTitle("Logging in");
  const key = `login ${param("state")}`;
  const begun = JSON.parse(sessionStorage.getItem(key));
  const completion = useTask(async () => {
    if (!begun) throw new Error("This tab did not begin that login, or has completed it already.");
    const query = Object.fromEntries(new URLSearchParams(location.search));
    const { service } = await request("POST", `${begun.path}/login/complete`, { ...query, ticket: begun.ticket });
    sessionStorage.removeItem(key);
    toast(`Logged in to ${service}`);
    go(begun.back, { replace: true });
  });
  useEffect(() => void completion.run(), []);
  if (!completion.error) return html`<${Loading} />`;
  return html`<${Empty} icon="key-round" title="The login was not completed">
    <p>${completion.error.message}</p>
    <${LinkButton} href=${begun?.back ?? "/account"}>Go back<//>
  <//>`;
}
