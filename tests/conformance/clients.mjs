// Makes requests with the official TypeScript clients, and prints the answers. See clients.py.
// Usage: clients.mjs NODE_MODULES, with a list of visits as JSON on stdin.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const require = createRequire(`${process.argv[2]}/`);
const load = (...names) => Object.assign({}, ...names.map((name) => require(`@modelcontextprotocol/${name}`)));
const SDKS = {
  typescript1: load("sdk/client", "sdk/client/streamableHttp.js", "sdk/client/stdio.js"),
  typescript2: load("client", "client/stdio"),
};
const METHODS = {
  "tools/list": "listTools",
  "tools/call": "callTool",
  "prompts/list": "listPrompts",
  "prompts/get": "getPrompt",
  "resources/list": "listResources",
  "resources/templates/list": "listResourceTemplates",
  "resources/read": "readResource",
  "completion/complete": "complete",
};

// The new task, its last state and its result. Only the first SDK has tasks.
async function runTask(client, { task, ...params }) {
  const seen = {};
  for await (const step of client.experimental.tasks.callToolStream(params, undefined, { task })) {
    if (step.type === "error") throw step.error;
    seen[step.type] = step.task ?? step.result;
  }
  return seen;
}

async function visit({ client: sdk, server, requests, able, extensions }) {
  const { Client, StreamableHTTPClientTransport, StdioClientTransport } = SDKS[sdk];
  const capabilities = able ? { elicitation: { form: {}, url: {} }, sampling: {}, roots: {} } : {};
  if (extensions) capabilities.extensions = extensions;
  const client = new Client({ name: "visit", version: "1" }, { capabilities, versionNegotiation: { mode: "auto" } });
  const schemas = sdk === "typescript1" ? Object.values(load("sdk/types.js")) : [];
  for (const [method, answer] of Object.entries(able ?? {})) {
    client.setRequestHandler(schemas.find((it) => it?.shape?.method?.value === method) ?? method, () => answer);
  }
  const requestInit = { headers: server.token ? { Authorization: `Bearer ${server.token}` } : {} };
  await client.connect(
    server.url
      ? new StreamableHTTPClientTransport(new URL(server.url), { requestInit })
      : new StdioClientTransport({ ...server, stderr: "ignore" }),
  );
  const answers = [];
  for (const [method, params] of requests) {
    const answer = params.task ? runTask(client, params) : client[METHODS[method]](params);
    answers.push(await answer.catch(({ code, message }) => ({ error: { code, message } })));
  }
  await client.close();
  return answers;
}

const answers = [];
for (const each of JSON.parse(readFileSync(0, "utf8"))) answers.push(await visit(each));
process.stdout.write(JSON.stringify(answers), () => process.exit());
