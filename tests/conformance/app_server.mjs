// A stdio server with an MCP App, which shows its app tools only to a client that declares the extension.
// Usage: app_server.mjs NODE_MODULES NAME
import { createRequire } from "node:module";

const [modules, name] = process.argv.slice(2);
const require = createRequire(`${modules}/`);
const { McpServer } = require("@modelcontextprotocol/server");
const { StdioServerTransport } = require("@modelcontextprotocol/server/stdio");
const apps = require("@modelcontextprotocol/ext-apps/server");

const PAGE = "ui://clock/page.html";
const NOTE = "note://42";
const server = new McpServer({ name, version: "1" });
const answer = () => ({ content: [{ type: "text", text: name }] });
server.registerTool("plain", {}, () => ({ content: [{ type: "resource_link", name: "note", uri: NOTE }] }));
apps.registerAppResource(server, "Clock", PAGE, {}, () => ({
  contents: [{ uri: PAGE, mimeType: apps.RESOURCE_MIME_TYPE, text: `<p>${name}</p>` }],
}));
// No list shows the note, so only the link leads to it.
server.registerResource("note", NOTE, {}, () => ({ contents: [{ uri: NOTE, text: name }] }));
server.server.setRequestHandler("resources/list", () => ({ resources: [] }));
server.server.oninitialized = () => {
  if (apps.getUiCapability(server.server.getClientCapabilities())?.mimeTypes?.includes(apps.RESOURCE_MIME_TYPE)) {
    apps.registerAppTool(server, "show", { _meta: { ui: { resourceUri: PAGE } } }, answer);
    apps.registerAppTool(server, "tick", { _meta: { ui: { resourceUri: PAGE, visibility: ["app"] } } }, answer);
  }
};
await server.connect(new StdioServerTransport());
