// Services from a client's config: first a preview that the API server has checked, then the real thing.

import { request, useTask } from "../lib/api.js";
import { Diff } from "../lib/diff.js";
import { follow } from "../lib/feed.js";
import { counted } from "../lib/format.js";
import { go } from "../lib/router.js";
import { html, useEffect, useKept, useRef, useState } from "../lib/view.js";
import { Button, Card, Checkbox, Code, Failure, Field, LinkButton, Notice, Tag } from "../lib/widgets.js";
import { prevented, toast } from "../lib/widgets.js";
import { AgentField } from "../service/agent.js";

const EXAMPLE = `{
  "mcpServers": {
    "weather": { "url": "https://example.com/mcp" }
  }
}`;
const HINT = "From Claude, Cursor, VS Code, Codex and others. Credentials go into Secrets.";
const VERDICTS = {
  new: ["good", "circle-check", "Ready to add"],
  added: ["good", "circle-check", "Added"],
  replaced: ["good", "circle-check", "Replaced"],
  identical: ["plain", "check", "Already there, and identical"],
  changed: ["warn", "triangle-exclamation-point", "Already there, and different"],
  skipped: ["plain", "circle-minus", "Left out"],
  refused: ["bad", "circle-x", "Left out"],
  unknown: ["bad", "circle-x", "May have been saved"],
};

export function Paste({ agent, onAgent }) {
  const [text, setText] = useKept("pasted config", "");
  const [values, setValues] = useState([]);
  const [replace, setReplace] = useState([]);
  const task = useTask(async (create) => {
    const { namespace, servers } = await request("POST", "/import", { agent, text, create, values, replace });
    if (!create) setReplace([]);
    else follow(namespace);
    const saved = servers.filter(({ verdict }) => ["added", "replaced"].includes(verdict));
    const isSettled = (server) => saved.includes(server) || ["identical", "skipped"].includes(server.verdict);
    if (create && servers.every(isSettled)) {
      const warnings = saved.flatMap((server) => server.warnings);
      const done = `${replace.length ? "Saved" : "Added"} ${counted(saved.length, "service")}`;
      toast([done, ...warnings].join(". "), warnings.length ? "warn" : "good");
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
  const isChosen = ({ name, verdict }) => verdict === "new" || (verdict === "changed" && replace.includes(name));
  const chosen = servers.filter(isChosen).length;
  const give = (server, key) => (event) =>
    setValues((old) => [
      ...old.filter((each) => each[0] !== server || each[1] !== key),
      [server, key, event.target.value],
    ]);
  const choose = (name) => (checked) =>
    setReplace(checked ? [...replace, name] : replace.filter((each) => each !== name));
  return html`
    <form class="card stack" onSubmit=${prevented(() => task.run(false))}>
      <div class="fields"><${AgentField} value=${agent} onChange=${onAgent} /></div>
      <${Field} label="Config" hint=${HINT} error=${task.error?.message}>
        ${(control) => html`<textarea ...${control} class="mono tall" required spellcheck=${false}
          placeholder=${EXAMPLE} value=${text} onInput=${(event) => setText(event.target.value)} />`}
      <//>
      <footer>
        <${LinkButton} href="/">Cancel<//>
        <${Button} type="submit" kind=${servers.length ? "quiet" : "primary"} busy=${task.busy}>Preview<//>
      </footer>
    </form>
    ${
      servers.length > 0 &&
      html`<form class="stack" aria-label="Preview" tabindex="-1" ref=${preview} onSubmit=${prevented(() => task.run(true))}>
        ${servers.map(
          (server) => html`<${Preview} key=${server.name} ...${server} chosen=${isChosen(server)}
            onChoose=${choose(server.name)} values=${values} give=${give} />`,
        )}
        ${
          chosen > 0 &&
          html`<footer>
            <${Button} type="submit" kind="primary">${replace.length ? "Save" : "Add"} ${counted(chosen, "service")}<//>
          </footer>`
        }
      </form>`
    }
  `;
}

function Preview({ name, verdict, manifest, changes, error, chosen, onChoose, values, give, ...server }) {
  const { notes = [], warnings = [], stored = [], missing = {} } = server;
  const [tone, icon, title] = VERDICTS[verdict];
  const given = (key) => values.find((each) => each[0] === name && each[1] === key)?.[2] ?? "";
  const remarks = [...notes, ...warnings].map((note) => html`<p>${note}</p>`);
  const ask = ([key, origin]) => html`<${Field} label="Value for ${origin}"
    hint="The config has only a placeholder. The value goes into a Secret.">
    ${(control) => html`<textarea ...${control} class="mono concealed" rows="1" required autocomplete="off"
      spellcheck=${false} value=${given(key)} onInput=${give(name, key)} />`}
  <//>`;
  return html`<${Card} title=${name} aside=${html`<${Tag} tone=${tone} icon=${icon}>${title}<//>`}>
    <div class="stack">
      <${Failure} error=${error && { message: error }} />
      ${remarks.length > 0 && html`<${Notice} tone="warn">${remarks}<//>`}
      ${stored.length > 0 && html`<${Notice} icon="lock">Kept in a Secret: ${stored.join(", ")}<//>`}
      ${verdict === "changed" && html`<${Checkbox} checked=${chosen} onChange=${onChoose}>Replace ${name}<//>`}
      ${chosen && Object.entries(missing).map(ask)}
      ${manifest && html`<${Code} label="the manifest">${manifest}<//>`}
      ${changes && html`<${Diff} label="the changes" lines=${changes} />`}
    </div>
  <//>`;
}
