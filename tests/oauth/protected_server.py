"""A fastmcp server that takes only an issuer's tokens, made out to itself: `PORT ISSUER`."""

import sys

from fastmcp import FastMCP
from fastmcp.server.auth import RemoteAuthProvider
from fastmcp.server.auth.providers.introspection import IntrospectionTokenVerifier
from fastmcp.server.dependencies import get_access_token

port, issuer = sys.argv[1:]
origin = f"http://127.0.0.1:{port}"


class AudienceVerifier(IntrospectionTokenVerifier):
    async def verify_token(self, token):
        found = await super().verify_token(token)
        return found if found and found.claims.get("aud") == f"{origin}/mcp" else None


verifier = AudienceVerifier(
    introspection_url=f"{issuer}/token/introspection",
    client_id="checker",
    client_secret="checker",
    required_scopes=["read"],
)
server = FastMCP("protected", auth=RemoteAuthProvider(verifier, [issuer], base_url=origin))


@server.tool
def whoami() -> dict:
    """The token of this call, and what the issuer says of it. The gateway masks it, but not backwards."""
    token = get_access_token()
    return token.claims | {"token": token.token, "backwards": token.token[::-1]}


server.run("http", host="127.0.0.1", port=int(port), show_banner=False, log_level="WARNING")
