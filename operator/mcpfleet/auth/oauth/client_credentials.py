"""The client credentials grant. Each replica gets tokens of its own, and keeps them in memory."""

from collections.abc import Sequence

from mcpfleet.api.auth import ClientCredentials
from mcpfleet.auth.oauth.discovery import (
    check_issuer,
    configured_resource,
    discover_issuer,
    discover_resource,
)
from mcpfleet.auth.oauth.renewal import Renewing
from mcpfleet.auth.oauth.tokens import Client, TokenClient
from mcpfleet.auth.oauth.web import Web


class ClientTokens(Renewing):
    def __init__(self, web: Web, grant: ClientCredentials, client: Client) -> None:
        super().__init__(client)
        self._web = web
        self._grant = grant
        self._endpoint = TokenClient(client)

    def scope_advice(self, scopes: Sequence[str]) -> str:
        return "List all that it needs in spec.auth.clientCredentials.scopes, and allow them at the issuer."

    async def _obtain(self) -> None:
        if url := self._grant.token_url:
            resource = configured_resource(self._web, self._grant)
        else:
            resource = await discover_resource(self._web, self._grant)
            issuer = await discover_issuer(self._web, check_issuer(resource, self._grant.issuer))
            url = issuer.token_endpoint
        parameters = {
            "resource": resource.indicator,
            "scope": resource.scopes,
            "audience": self._grant.audience,
        }
        self._tokens.append(await self._endpoint.request(self._web, url, "client_credentials", parameters))
