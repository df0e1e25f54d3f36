"""An issuer and a protected server in the test's own process."""

import secrets
import time
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from yarl import URL


class Site:
    """The browser's cookie `account` says who consents. A refresh token works once."""

    def __init__(self):
        self.metadata = {"code_challenge_methods_supported": ["S256"], "scopes_supported": ["offline_access"]}
        self.lifetime, self.client = 3600, None
        self.consents, self.token_requests, self.tokens = [], [], {}
        self.codes, self.refresh_tokens = {}, {}
        self.tools = lambda account: ["whoami", "write"]

    def revoke(self, account):
        for held in (self.tokens, self.refresh_tokens):
            for token in [token for token, grant in held.items() if grant["account"] == account]:
                del held[token]

    async def handle(self, request):
        match request.path, request.method:
            case "/.well-known/oauth-protected-resource/mcp", _:
                document = {"resource": self.server, "authorization_servers": [self.url]}
                return web.json_response(document | {"scopes_supported": ["read"]})
            case "/.well-known/oauth-authorization-server", _:
                names = ("authorization", "token", "registration", "revocation")
                endpoints = {f"{name}_endpoint": f"{self.url}/{name}" for name in names}
                return web.json_response({"issuer": self.url} | endpoints | self.metadata)
            case "/registration", "POST":
                return web.json_response({"client_id": secrets.token_hex(4)}, status=201)
            case "/authorization", _:
                self.consents.append(query := dict(request.query))
                self.codes[code := secrets.token_hex(8)] = query | {"account": request.cookies["account"]}
                raise web.HTTPFound(URL(query["redirect_uri"]).with_query(code=code, state=query["state"]))
            case "/token", "POST" if self.client not in (None, request.headers.get("Authorization")):
                return web.json_response({"error": "invalid_client"}, status=401)
            case "/token", "POST":
                return self._grant(dict(await request.post()))
            case "/revocation", "POST":
                self.revoke(self.refresh_tokens[(await request.post())["token"]]["account"])
                return web.Response()
            case "/mcp", "POST":
                return self.serve(request, await request.json())
        return web.Response(status=405)

    def _grant(self, form):
        self.token_requests.append(form)
        if form["grant_type"] == "authorization_code":
            grant = self.codes.pop(form["code"], None)
            if grant and grant["code_challenge"] != create_s256_code_challenge(form["code_verifier"]):
                grant = None
        elif form["grant_type"] == "refresh_token":
            grant = self.refresh_tokens.pop(form["refresh_token"], None)
        else:
            grant = form | {"account": "machine"}
        if not grant:
            return web.json_response({"error": "invalid_grant"}, status=400)
        access, refresh = secrets.token_urlsafe(), secrets.token_urlsafe()
        self.tokens[access] = self.refresh_tokens[refresh] = grant | {"until": time.time() + self.lifetime}
        return web.json_response(
            {"access_token": access, "refresh_token": refresh, "expires_in": self.lifetime}
        )

    def serve(self, request, message):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not (grant := self.tokens.get(token)) or grant["until"] < time.time():
            return web.Response(status=401, headers={"WWW-Authenticate": "Bearer"})
        reply = {"jsonrpc": "2.0", "id": message.get("id")}
        match message["method"]:
            case "server/discover":
                result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
            case "tools/list":
                tools = self.tools(grant["account"])
                tools = [{"name": it} if isinstance(it, str) else it for it in tools]
                result = {"tools": [it | {"inputSchema": {"type": "object"}} for it in tools]}
            case "tools/call" if (
                message["params"]["name"] == "write" and "write" not in grant["scope"].split()
            ):
                challenge = 'Bearer error="insufficient_scope", scope="write"'
                return web.Response(status=403, headers={"WWW-Authenticate": challenge})
            case "tools/call":
                result = {"content": [{"type": "text", "text": f"{grant['account']} {token}"}]}
            case _:
                return web.json_response(reply | {"error": {"code": -32601, "message": "No such method."}})
        return web.json_response(reply | {"result": result | {"resultType": "complete"}})


@asynccontextmanager
async def running_site():
    site = Site()
    async with RawTestServer(site.handle) as server:
        site.url = str(server.make_url(""))
        site.server = f"{site.url}/mcp"
        yield site


async def consent(url, account):
    """The query with which the issuer sends this person's browser back."""
    async with aiohttp.request(
        "GET", url, headers={"Cookie": f"account={account}"}, allow_redirects=False
    ) as page:
        return dict(URL(page.headers["Location"]).query)
