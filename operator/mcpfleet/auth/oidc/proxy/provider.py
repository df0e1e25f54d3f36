"""What mcp's registration, token and revocation endpoints ask of an authorization server."""

import time
from collections.abc import Callable

import msgspec
from mcp.server.auth.provider import AuthorizationCode, RefreshToken, TokenError
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from pydantic import AnyUrl

from mcpfleet.auth.oidc.issuer import OUTAGE_SECONDS
from mcpfleet.auth.oidc.proxy.access_tokens import AccessGrant, AccessTokens
from mcpfleet.auth.oidc.proxy.clients import Clients, McpClient
from mcpfleet.auth.oidc.proxy.relying_party import Person, RelyingParty
from mcpfleet.auth.oidc.proxy.store import SignInState, SignInStore, StoredSignIn
from mcpfleet.gateway.ports import Refused
from mcpfleet.gateway.seal import Seal, Sealed
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter

CODE_SECONDS = 120
ACCESS_SECONDS = 900
IDLE_SECONDS = 30 * 24 * 3600
RACE_SECONDS = 30
"""Two windows of one editor may refresh at once. A token that is used again later than this was stolen."""
_OUTAGE_ACCESS_SECONDS = 120


class ClientRequest(msgspec.Struct, array_like=True):
    """What an MCP client asked for at the authorization endpoint."""

    client: str
    redirect_uri: str
    redirect_uri_given: bool
    code_challenge: str
    scopes: list[str]


class _SealedCode(Sealed):
    sign_in: str
    request: ClientRequest


class _SealedRefreshToken(Sealed):
    sign_in: str
    generation: int
    scopes: list[str]


class _Code(AuthorizationCode):
    sign_in: str


class _Refresh(RefreshToken):
    sign_in: str
    generation: int


class Provider:
    """Its methods raise `TokenError`, `Refused` or `KubeError`."""

    def __init__(
        self,
        seal: Seal,
        clients: Clients,
        store: SignInStore,
        access_tokens: AccessTokens,
        issuer: RelyingParty,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._seal = seal
        self._clients = clients
        self._store = store
        self._access_tokens = access_tokens
        self._issuer = issuer
        self._clock = clock
        self._limiter = KeyedRateLimiter(per_second=0.5, burst=20)

    async def get_client(self, client_id: str) -> McpClient | None:
        return self._clients.for_tokens(client_id)

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        self._clients.register(client_info)

    async def issue_code(self, person: Person, request: ClientRequest) -> str:
        self._limit(person.caller.username)
        expires = self._clock() + CODE_SECONDS
        sign_in = await self._store.create(SignInState(expires, person))
        return self._seal.close(_SealedCode(expires, sign_in, request), request.client)

    async def load_authorization_code(self, client: McpClient, code: str) -> _Code | None:
        if not (sealed := self._seal.open(_SealedCode, code, client.digest)):
            return None
        return _Code(
            code=code,
            sign_in=sealed.sign_in,
            scopes=sealed.request.scopes,
            expires_at=sealed.expires,
            client_id=client.client_id,
            code_challenge=sealed.request.code_challenge,
            redirect_uri=AnyUrl(sealed.request.redirect_uri),
            redirect_uri_provided_explicitly=sealed.request.redirect_uri_given,
        )

    async def exchange_authorization_code(self, client: McpClient, code: _Code) -> OAuthToken:
        stored = await self._spend(code.sign_in, 0)
        return self._tokens(client, stored, code.scopes)

    async def load_refresh_token(self, client: McpClient, token: str) -> _Refresh | None:
        if not (sealed := self._seal.open(_SealedRefreshToken, token, client.digest)):
            return None
        return _Refresh(
            token=token,
            client_id=client.client_id,
            scopes=sealed.scopes,
            sign_in=sealed.sign_in,
            generation=sealed.generation,
        )

    async def exchange_refresh_token(
        self, client: McpClient, token: _Refresh, scopes: list[str]
    ) -> OAuthToken:
        """The issuer is asked each time, so a person whom it has disabled or regrouped is noticed."""
        stored = await self._spend(token.sign_in, token.generation)
        state = stored.state
        try:
            person = await self._issuer.confirm(state.person)
        except Refused:
            if self._clock() > state.person.confirmed_until + OUTAGE_SECONDS:
                # The client keeps its refresh token, to use it when the issuer is back.
                await self._store.replace(stored, msgspec.structs.replace(state, generation=token.generation))
                raise
            return self._tokens(client, stored, scopes)
        if person is None:
            await self._store.delete(stored.id)
            raise TokenError("invalid_grant", "The company's issuer has ended this sign-in.")
        if not (
            confirmed := await self._store.replace(stored, msgspec.structs.replace(state, person=person))
        ):
            raise _ended()
        return self._tokens(client, confirmed, scopes)

    async def load_access_token(self, token: str) -> AccessGrant | None:
        """Only the revocation endpoint asks."""
        return self._access_tokens.open(token)

    async def revoke_token(self, token: AccessGrant | _Refresh) -> None:
        self._limit(token.sign_in)
        await self._store.delete(token.sign_in)

    async def _spend(self, sign_in: str, generation: int) -> StoredSignIn:
        """Uses up a code or refresh token. The API server lets one of any number of attempts succeed."""
        self._limit(sign_in)
        if not (stored := await self._store.find(sign_in)):
            raise _ended()
        state, now = stored.state, self._clock()
        if state.generation == generation:
            person = state.person
            expires = now + IDLE_SECONDS if person.refresh_token else person.confirmed_until
            if spent := await self._store.replace(stored, SignInState(expires, person, generation + 1, now)):
                return spent
        elif state.generation != generation + 1 or now > state.advanced_at + RACE_SECONDS:
            await self._store.delete(sign_in)
        raise TokenError("invalid_grant", "This code or refresh token has already been used.")

    def _tokens(self, client: McpClient, stored: StoredSignIn, scopes: list[str]) -> OAuthToken:
        state, now = stored.state, self._clock()
        seconds, refresh_token = state.person.confirmed_until - now, None
        if state.person.refresh_token:
            seconds = min(seconds, ACCESS_SECONDS) if seconds >= 1 else _OUTAGE_ACCESS_SECONDS
            refresh = _SealedRefreshToken(state.expires, stored.id, state.generation, scopes)
            refresh_token = self._seal.close(refresh, client.digest)
        return OAuthToken(
            access_token=self._access_tokens.issue(AccessGrant(now + seconds, stored.id, client.client_id)),
            expires_in=max(1, int(seconds)),
            refresh_token=refresh_token,
            scope=" ".join(scopes) or None,
        )

    def _limit(self, key: str) -> None:
        if not self._limiter.admit(key):
            raise Refused(429, "Too many tokens were asked for. Retry shortly.", 2)


def _ended() -> TokenError:
    return TokenError("invalid_grant", "This sign-in has ended.")
