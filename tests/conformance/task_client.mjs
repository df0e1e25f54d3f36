// Runs server-everything's research task with the official TypeScript client, and prints what it saw.
// Usage: task_client.mjs NODE_MODULES URL TOOL...
import { createRequire } from "node:module";

const [modules, url, ...names] = process.argv.slice(2);
const require = createRequire(`${modules}/`);
const { Client } = require("@modelcontextprotocol/sdk/client");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");
const { ElicitRequestSchema, TaskStatusNotificationSchema } = require("@modelcontextprotocol/sdk/types.js");

const client = new Client({ name: "tasks", version: "1" }, { capabilities: { elicitation: {} } });
const notified = new Set();
client.setRequestHandler(ElicitRequestSchema, () => ({ action: "accept", content: { interpretation: "snake" } }));
client.setNotificationHandler(TaskStatusNotificationSchema, ({ params }) => notified.add(params.taskId));
const requestInit = { headers: { Authorization: "Bearer ann" } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
await client.listTools();

async function research(name, ambiguous) {
  let taskId;
  for await (const step of client.experimental.tasks.callToolStream({ name, arguments: { topic: "python", ambiguous } })) {
    if (step.type === "error") throw step.error;
    if (step.type === "taskCreated") taskId = step.task.taskId;
    if (step.type === "result") {
      const listed = (await client.experimental.tasks.listTasks()).tasks.find((task) => task.taskId === taskId);
      return [step.result.content[0].text.split("\n")[0], listed.status, notified.has(taskId)];
    }
  }
}

console.log(JSON.stringify(await Promise.all(names.flatMap((name) => [research(name, false), research(name, true)]))));
process.exit();
