// oidc-provider as a company's issuer: `node issuer.mjs NODE_MODULES PORT open|closed`.
// An open one lets clients register. A closed one knows only the gateway, as Entra ID, Okta and Google do.
import { createRequire } from "node:module";

const [modules, port, registration] = process.argv.slice(2);
const { default: Provider } = await import(createRequire(`${modules}/`).resolve("oidc-provider"));

// A person is in the groups that follow their name, as in "ann.eng", until a test says otherwise.
const controls = { down: false, groups: {}, disabled: [], tokenRequests: 0 };
const groupsOf = (id) => controls.groups[id] ?? id.split(".").slice(1);

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    {
      client_id: "gateway",
      client_secret: "gateway-s3cret",
      application_type: "native", // So that any port will do.
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: ["http://127.0.0.1/oauth/callback"],
    },
  ],
  claims: { openid: ["sub"], groups: ["groups"] },
  findAccount: (_, id) =>
    controls.disabled.includes(id) ? undefined : { accountId: id, claims: () => ({ sub: id, groups: groupsOf(id) }) },
  extraTokenClaims: (_, token) => ({ groups: groupsOf(token.accountId) }),
  rotateRefreshToken: true,
  features: {
    registration: { enabled: registration === "open" },
    revocation: { enabled: true },
    resourceIndicators: {
      enabled: true,
      useGrantedResource: () => true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: "groups", accessTokenFormat: "jwt" }),
    },
  },
});

provider.use(async (ctx, next) => {
  if (ctx.path === "/test/controls") ctx.body = Object.assign(controls, JSON.parse(ctx.query.set));
  else if (controls.down) ctx.status = 503;
  else {
    controls.tokenRequests += ctx.path === "/token";
    await next();
  }
});
provider.listen(+port, "127.0.0.1");
