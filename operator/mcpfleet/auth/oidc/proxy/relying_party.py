"""The gateway as the one client that is registered with the company's issuer."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from mcpfleet.auth.oauth.tokens import ASSUMED_LIFETIME, Client, GrantRefused, Token, TokenClient
from mcpfleet.auth.oauth.web import parse_url
from mcpfleet.auth.oidc.claims import ClaimMapping
from mcpfleet.auth.oidc.issuer import Claims, CompanyIssuer, issuer_unavailable, key_id_of, strings
from mcpfleet.gateway.ports import Caller, Refused
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter
from mcpfleet.runtime.single_flight import SingleFlight

log = logging.getLogger(__name__)

MAX_WAITING_CODES = 256
_CODES_AT_ONCE = 4
_PAUSE_AFTER_BAD_CODE = 0.2


class Person(msgspec.Struct, array_like=True):
    """What the issuer last said of someone."""

    subject: str
    caller: Caller
    confirmed_until: float
    refresh_token: str | None
    """The issuer's. It never leaves the operator."""


class RelyingParty:
    def __init__(
        self, issuer: CompanyIssuer, client: Client, mapping: ClaimMapping, redirect_uri: str
    ) -> None:
        self._issuer = issuer
        self._client_id = client.id
        self._tokens = TokenClient(client, openid=True)
        self._mapping = mapping
        self._redirect_uri = redirect_uri
        self._redeeming = asyncio.Semaphore(_CODES_AT_ONCE)
        self._codes: SingleFlight[Token | None] = SingleFlight()
        self._warnings = KeyedRateLimiter(1 / 30, 1)

    async def authorization_url(self, state: str, verifier: str, lasting: bool) -> str:
        """Where the person signs in. With `lasting`, the issuer is asked for a refresh token too."""
        metadata = await self._issuer.metadata()
        if not metadata.authorization_endpoint:
            raise Refused(503, "The company's issuer publishes no authorization endpoint.")
        scopes, extra = ["openid", *await self._issuer.scopes()], {}
        if lasting:
            host = self._issuer.web.server.host or ""
            if host == "accounts.google.com":  # Google's own way to ask for a refresh token.
                extra["access_type"] = "offline"
            elif "offline_access" in (metadata.scopes_supported or ()):
                scopes.append("offline_access")
            # OpenID Connect wants this with offline_access. Entra ID does not, and would demand an admin.
            if not host.startswith("login.microsoftonline."):
                extra["prompt"] = "consent"
        challenge = create_s256_code_challenge(verifier)
        url: str = prepare_grant_uri(
            metadata.authorization_endpoint,
            self._client_id,
            "code",
            self._redirect_uri,
            list(dict.fromkeys(scopes)),
            state,
            nonce=challenge,
            code_challenge=challenge,
            code_challenge_method="S256",
            **extra,
        )
        return url

    async def redeem(self, code: str, verifier: str) -> Person:
        """Anyone can bring a made-up code, so codes wait in line and bad ones slow the line down."""
        if len(self._codes) >= MAX_WAITING_CODES:
            raise Refused(429, "Too many people are signing in. Retry shortly.", 2)
        if not (token := await self._codes.run((code, verifier), partial(self._exchange, code, verifier))):
            raise Refused(400, "The company's issuer did not accept this sign-in. Start it again.")
        claims = await self._id_claims(token)
        if not claims or claims.get("nonce") != create_s256_code_challenge(verifier):
            raise Refused(400, "The company's issuer gave no ID token for this sign-in.")
        claims = await self._with_userinfo(claims, token)
        return _person(claims["sub"], self._mapping.caller(claims), token)

    async def confirm(self, person: Person) -> Person | None:
        """The person as they are now, or None if the issuer has ended their sign-in. Raises in an outage."""
        token = await self._request("refresh_token", {"refresh_token": person.refresh_token})
        if token is None:
            return None
        try:
            claims = await self._with_userinfo(await self._id_claims(token) or {"sub": person.subject}, token)
            if claims["sub"] != person.subject:
                return None
            # An issuer that gives neither an ID token nor userinfo here has no news of the person.
            return _person(
                person.subject, self._mapping.caller(claims) if len(claims) > 1 else person.caller, token
            )
        except Refused as refused:
            # The refresh token may have been replaced, so the new one is kept even in an outage.
            return (
                msgspec.structs.replace(person, refresh_token=token.refresh)
                if refused.status >= 500
                else None
            )

    async def _exchange(self, code: str, verifier: str) -> Token | None:
        parameters = {"code": code, "code_verifier": verifier, "redirect_uri": self._redirect_uri}
        async with self._redeeming:
            token = await self._request("authorization_code", parameters)
            await asyncio.sleep(0 if token else _PAUSE_AFTER_BAD_CODE)
            return token

    async def _request(self, grant_type: str, parameters: dict[str, Any]) -> Token | None:
        """None when the issuer refuses the grant. Its refusal of the gateway itself counts as an outage."""
        endpoint = (await self._issuer.metadata()).token_endpoint or ""
        try:
            return await self._tokens.request(self._issuer.web, endpoint, grant_type, parameters)
        except Failure as failure:
            code = failure.code if isinstance(failure, GrantRefused) else None
            if code != "invalid_grant" and self._warnings.admit():
                log.warning("Cannot get a token from --oidc-issuer: %s", failure.message)
            if code in (None, "invalid_client", "temporarily_unavailable"):
                raise issuer_unavailable() from None
            return None

    async def _id_claims(self, token: Token) -> Claims | None:
        if not token.id_token:
            return None
        claims = self._issuer.verify(token.id_token, await self._issuer.keys(key_id_of(token.id_token)))
        if self._client_id not in strings(claims["aud"]) or not claims.get("sub"):
            raise Refused(400, "The company's issuer gave an ID token that is not for this gateway.")
        return claims

    async def _with_userinfo(self, claims: Claims, token: Token) -> Claims:
        """Okta and others leave names and groups out of an ID token that comes with an access token."""
        endpoint = (await self._issuer.metadata()).userinfo_endpoint
        if not endpoint or {self._mapping.username, self._mapping.groups} <= claims.keys():
            return claims
        try:
            reply = await self._issuer.web.request(
                "GET", parse_url(endpoint), {"Authorization": token.header}
            )
        except Failure:
            raise issuer_unavailable() from None
        if reply.status >= 500 or reply.status == 429:
            raise issuer_unavailable()
        with suppress(ValueError, RecursionError):
            userinfo = msgspec.json.decode(reply.body, type=Claims)
            if reply.status == 200 and userinfo.get("sub") == claims["sub"]:
                return userinfo | claims | {"iss": self._issuer.url}
        return claims


def _person(subject: str, caller: Caller, token: Token) -> Person:
    return Person(subject, caller, token.expires_at or time.time() + ASSUMED_LIFETIME, token.refresh)
