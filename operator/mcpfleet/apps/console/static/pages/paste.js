// Services from a client's config: first a preview that the API server has checked, then the real thing.

import { request, useTask } from "../lib/api.js";
import { follow } from "../lib/feed.js";
import { counted } from "../lib/format.js";
import { go } from "../lib/router.js";
import { html, useEffect, useRef, useState } from "../lib/view.js";
import { Button, Card, Code, Failure, Field, LinkButton, Notice, Tag, prevented, toast } from "../lib/widgets.js";
import { AgentField } from "./edit.js";

const EXAMPLE = `{
  "mcpServers": {
    "weather": { "url": "https://example.com/mcp" }
  }
}`;

export function Paste({ agent, onAgent }) {
  const [text, setText] = useState("");
  const [values, setValues] = useState([]);
  const task = useTask(async (create) => {
    const { namespace, servers } = await request("POST", "/import", { agent, text, create, values });
    if (create) follow(namespace);
    if (servers.every((server) => server.created)) {
      toast(`Added ${counted(servers.length, "service")}`);
      go(`/?agent=${namespace}`);
    }
    return { agent, text, servers };
  });
  // A preview speaks only for the input that it was made from.
  const servers = task.data?.agent === agent && task.data.text === text ? task.data.servers : [];
  const preview = useRef(null);
  useEffect(() => {
    preview.current?.focus({ preventScroll: true });
    preview.current?.scrollIntoView({ block: "nearest" });
  }, [task.data]);
  const addable = servers.filter((server) => !server.error && !server.created);
  const give = (server, key) => (event) =>
    setValues((old) => [
      ...old.filter((each) => each[0] !== server || each[1] !== key),
      [server, key, event.target.value],
    ]);
  const hint = "From Claude, Cursor, VS Code, Codex and others. Credentials go into Secrets.";
  return html`
    <form class="card stack" onSubmit=${prevented(() => task.run(false))}>
      <div class="fields"><${AgentField} value=${agent} onChange=${onAgent} /></div>
      <${Field} label="Config" hint=${hint} error=${task.error?.message}>
        ${(
          control,
        ) => html`<textarea ...${control} class="mono tall" required spellcheck=${false} placeholder=${EXAMPLE}
          value=${text} onInput=${(event) => setText(event.target.value)} />`}
      <//>
      <footer>
        <${LinkButton} href="/">Cancel<//>
        <${Button} type="submit" kind=${servers.length ? "quiet" : "primary"} busy=${task.busy}>Preview<//>
      </footer>
    </form>
    ${
      servers.length > 0 &&
      html`<form class="stack" aria-label="Preview" tabindex="-1" ref=${preview} onSubmit=${prevented(() => task.run(true))}>
      ${servers.map((server) => html`<${Preview} key=${server.name} ...${server} values=${values} give=${give} />`)}
      ${
        addable.length > 0 &&
        html`<footer><${Button} type="submit" kind="primary">Add ${counted(addable.length, "service")}<//></footer>`
      }
    </form>`
    }
  `;
}

function Preview({ name, manifest, notes = [], stored = [], missing = {}, error, created, values, give }) {
  const [tone, icon, verdict] = error
    ? ["bad", "circle-x", "Left out"]
    : ["good", "circle-check", created ? "Added" : "Ready to add"];
  const given = (key) => values.find((each) => each[0] === name && each[1] === key)?.[2] ?? "";
  return html`<${Card} title=${name} aside=${html`<${Tag} tone=${tone} icon=${icon}>${verdict}<//>`}>
    <div class="stack">
      <${Failure} error=${error && { message: error }} />
      ${notes.length > 0 && html`<${Notice} tone="warn">${notes.map((note) => html`<p>${note}</p>`)}<//>`}
      ${!error && stored.length > 0 && html`<${Notice} icon="lock">Kept in a Secret: ${stored.join(", ")}<//>`}
      ${
        !error &&
        !created &&
        Object.entries(missing).map(
          ([
            key,
            origin,
          ]) => html`<${Field} label="Value for ${origin}"
            hint="The config has only a placeholder. The value goes into a Secret.">
          ${(control) => html`<input ...${control} type="password" required autocomplete="new-password"
            value=${given(key)} onInput=${give(name, key)} />`}
        <//>`,
        )
      }
      ${manifest && html`<${Code} label="the manifest">${manifest}<//>`}
    </div>
  <//>`;
}
