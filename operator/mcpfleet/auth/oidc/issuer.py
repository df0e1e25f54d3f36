"""The company's issuer: its metadata, its signing keys, and the check of a JWT against them."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

import jwt
from mcp.client.auth.utils import build_oauth_authorization_server_metadata_discovery_urls as metadata_urls
from mcp.client.auth.utils import issuers_match
from pydantic import BaseModel

from mcpfleet.auth.oauth.web import Web, parse_url
from mcpfleet.gateway.ports import Refused
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.net.tls import TlsMaterial
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.single_flight import SingleFlight
from mcpfleet.runtime.token_bucket import TokenBucket
from mcpfleet.upstream.targets import HttpTarget

log = logging.getLogger(__name__)

KEYS_SECONDS = 60
"""Keys that are older are read again before they are used, so a withdrawn key stops working."""
OUTAGE_SECONDS = 3600
"""How long the issuer's last answer is used while it cannot give a new one."""
_CLOCK_SKEW_SECONDS = 60
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_USUAL_SCOPES = ("email", "profile", "groups")

Claims = dict[str, Any]


class IssuerMetadata(BaseModel):
    issuer: str
    jwks_uri: str
    authorization_endpoint: str | None = None
    token_endpoint: str | None = None
    userinfo_endpoint: str | None = None
    scopes_supported: list[str] | None = None


class _KeySet(BaseModel):
    keys: list[dict[str, Any]]


def issuer_unavailable() -> Refused:
    return Refused(503, "The company's sign-in service cannot be reached. Retry shortly.", 5)


def invalid_token(cause: str) -> Refused:
    return Refused(401, f"The token is not accepted: {cause}")


class CompanyIssuer:
    def __init__(
        self,
        url: str,
        scopes: Sequence[str] = (),
        ca: str | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.url = url
        # An administrator chose this address, so it may be a private one.
        target = HttpTarget(url, "", tls=TlsMaterial(ca) if ca else None)
        self.web = Web(AddressPolicy(local=True), target, timeout=5)
        self._scopes = list(scopes)
        self._clock = clock
        self._metadata: IssuerMetadata | None = None
        self._keys: list[jwt.PyJWK] = []
        self._read_at = float("-inf")
        self._trouble: str | None = None
        self._reads: SingleFlight[None] = SingleFlight()
        self._read_rate = TokenBucket(rate=1 / 5, burst=3)

    async def metadata(self) -> IssuerMetadata:
        await self._keep_current(wait=False)
        if self._metadata is None:
            raise issuer_unavailable()
        return self._metadata

    async def scopes(self) -> list[str]:
        """The configured scopes, or else the usual ones that the issuer has."""
        if self._scopes:
            return self._scopes
        supported = (await self.metadata()).scopes_supported or ()
        return ["openid", *(scope for scope in _USUAL_SCOPES if scope in supported)]

    async def keys(self, key_id: str | None) -> list[jwt.PyJWK]:
        """The keys that may have signed a token with this `kid`. Raises `Refused` if that is not known."""
        await self._keep_current(wait=not self._matching(key_id))
        keys = self._matching(key_id)
        if self._clock() > self._read_at + OUTAGE_SECONDS or (self._trouble and not keys):
            raise issuer_unavailable()
        return keys

    def verify(self, token: str, keys: Sequence[jwt.PyJWK]) -> Claims:
        """The claims of a live token that one of `keys` has signed. The caller checks the audience."""
        assert self._metadata
        cause = "no key of the issuer has signed it."
        for key in keys:
            try:
                claims = jwt.decode(
                    token,
                    key,
                    _ALGORITHMS,
                    {"require": ["exp", "aud"], "verify_aud": False},
                    issuer=self._metadata.issuer,
                    leeway=_CLOCK_SKEW_SECONDS,
                )
                claims["exp"] = float(claims["exp"])
            except jwt.ExpiredSignatureError:
                cause = "it has expired."
            except (
                jwt.ImmatureSignatureError,
                jwt.InvalidIssuerError,
                jwt.MissingRequiredClaimError,
            ) as error:
                cause = f"{error}."
            except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError):
                continue
            else:
                return claims
        raise invalid_token(cause)

    def _matching(self, key_id: str | None) -> list[jwt.PyJWK]:
        return [key for key in self._keys if key_id in (None, key.key_id)]

    async def _keep_current(self, wait: bool) -> None:
        """Reads the issuer again when that is due, or to `wait` for a new key, within a rate limit."""
        now = self._clock()
        age = now - self._read_at
        if age < 0.8 * KEYS_SECONDS and not wait:
            return
        if None not in self._reads:
            if self._read_rate.wait(now):
                return
            self._read_rate.take()
        reading = self._reads.start(None, self._read)
        if wait or age > (OUTAGE_SECONDS if self._trouble else KEYS_SECONDS):
            await asyncio.shield(reading)

    async def _read(self) -> None:
        try:
            metadata = await self._discover()
            self._keys = await self._published_keys(metadata.jwks_uri)
        except Failure as failure:
            if failure.message != self._trouble:
                log.warning("Cannot read the keys of --oidc-issuer: %s", failure.message)
            self._trouble = failure.message
        else:
            self._metadata, self._read_at, self._trouble = metadata, self._clock(), None

    async def _discover(self) -> IssuerMetadata:
        # OpenID Connect's document goes first, since Okta leaves the keys out of the other.
        for url in reversed(metadata_urls(self.url, "")):
            reply = await self.web.request("GET", parse_url(url))
            if reply.status == 200 and (metadata := reply.parse(IssuerMetadata)):
                break
        else:
            raise _unusable(f"{self.url} publishes no OpenID Connect metadata (HTTP {reply.status}).")
        if not issuers_match(metadata.issuer, self.url):
            raise _unusable(f"The metadata at {self.url} is that of {metadata.issuer[:200]!r}.")
        for endpoint in metadata.model_dump(exclude={"scopes_supported"}, exclude_none=True).values():
            if parse_url(endpoint).scheme not in ("https", self.web.server.scheme):
                raise _unusable(f"{self.url} names {endpoint[:200]!r}, without https.")
        return metadata

    async def _published_keys(self, url: str) -> list[jwt.PyJWK]:
        reply = await self.web.request("GET", parse_url(url))
        published = reply.parse(_KeySet) or _KeySet(keys=[])
        signing = [
            key for key in published.keys if key.get("use", "sig") == "sig" and key.get("kty") != "oct"
        ]
        try:
            return jwt.PyJWKSet(signing).keys
        except (jwt.PyJWTError, ValueError, TypeError):
            raise _unusable(f"{url} has no signing key (HTTP {reply.status}).") from None


def _unusable(message: str) -> Failure:
    return Failure("OAuthDiscoveryFailed", message)


def key_id_of(token: str) -> str | None:
    try:
        return jwt.get_unverified_header(token).get("kid")
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise invalid_token("it is not a JWT.") from None


def strings(claim: object) -> list[str]:
    """The values of a claim that is a string or a list of strings."""
    return [each for each in (claim if isinstance(claim, list) else [claim]) if isinstance(each, str)]
