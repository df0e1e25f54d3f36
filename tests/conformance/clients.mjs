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

async function visit({ client: sdk, server, requests, able }) {
  const { Client, StreamableHTTPClientTransport, StdioClientTransport } = SDKS[sdk];
  const capabilities = able ? { elicitation: { form: {}, url: {} }, sampling: {}, roots: {} } : {};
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
    answers.push(await client[METHODS[method]](params).catch(({ code, message }) => ({ error: { code, message } })));
  }
  await client.close();
  return answers;
}

const answers = [];
for (const each of JSON.parse(readFileSync(0, "utf8"))) answers.push(await visit(each));
process.stdout.write(JSON.stringify(answers), () => process.exit());
