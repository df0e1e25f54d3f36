// The official TypeScript client with only a URL: `node client.mjs NODE_MODULES 1|2 URL`.
// It prints the link to open, reads the redirect from stdin, lists the tools, and calls one after a refresh.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [modules, sdk, url] = process.argv.slice(2);
const require = createRequire(`${modules}/`);
const first = ["", "/streamableHttp.js", "/auth.js"].map((part) => `@modelcontextprotocol/sdk/client${part}`);
const { Client, StreamableHTTPClientTransport, UnauthorizedError } = Object.assign(
  {},
  ...(sdk === "1" ? first : ["@modelcontextprotocol/client"]).map(require),
);

const kept = {};
const redirectUrl = "http://127.0.0.1:1/callback";
const authProvider = {
  redirectUrl,
  clientMetadata: {
    client_name: "TypeScript",
    redirect_uris: [redirectUrl],
    grant_types: ["authorization_code", "refresh_token"],
    token_endpoint_auth_method: "none",
  },
  redirectToAuthorization: (link) => console.log(link.href),
};
for (const name of ["ClientInformation", "Tokens", "CodeVerifier", "DiscoveryState"]) {
  authProvider[`save${name}`] = (value) => void (kept[name] = value);
  authProvider[name[0].toLowerCase() + name.slice(1)] = () => kept[name];
}
const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const client = () => new Client({ name: "signin", version: "1" });

const refused = transport();
await client().connect(refused).catch((error) => error instanceof UnauthorizedError || Promise.reject(error));
const { value: redirect } = await createInterface(process.stdin)[Symbol.asyncIterator]().next();
const answer = new URL(redirect).searchParams;
await refused.finishAuth(sdk === "1" ? answer.get("code") : answer);

const signedIn = client();
await signedIn.connect(transport());
const tools = async () => (await signedIn.listTools()).tools.map((tool) => tool.name);
const seen = { tools: await tools() };
if (kept.Tokens.refresh_token) {
  kept.Tokens.access_token = "expired";
  seen.refreshed = (await signedIn.callTool({ name: seen.tools[0] })).content[0].text;
}
console.log(JSON.stringify(seen));
process.exit();
