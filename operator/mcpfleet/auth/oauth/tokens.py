"""The token endpoint."""

import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_token_request
from pydantic import BaseModel, ConfigDict, Field

from mcpfleet.auth.oauth.web import Reply, Web, bare, parse_url
from mcpfleet.protocol.errors import NotTaken, excerpt
from mcpfleet.runtime.failure import Failure

RENEW_AFTER = 0.7
"""The part of a token's life after which it is renewed."""
ASSUMED_LIFETIME = 3600
"""Of a token that states none. It sets the time of renewal; such a token is used until it is refused."""

_ACCESS_TOKEN = r"^[!-~]{1,16384}$"  # It goes into a header.

_CLIENT_ERRORS = ("invalid_client", "invalid_request", "incorrect_client_credentials")
"""After one of these, the other way to send the client's secret is tried. The last is GitHub's."""


class Private(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, allow_inf_nan=False)


class Client(Private):
    id: str
    secret: str | None = Field(None, repr=False)


class Token(Private):
    """Times are Unix times, since replicas share a login's token."""

    access: str = Field(pattern=_ACCESS_TOKEN, repr=False)
    refresh: str | None = Field(None, repr=False)
    renew_at: float
    expires_at: float | None = None
    id_token: str | None = Field(None, repr=False, exclude=True)

    def without_refresh(self) -> "Token":
        return self.model_copy(update={"refresh": None})

    @property
    def header(self) -> str:
        return f"Bearer {self.access}"

    @property
    def due(self) -> bool:
        return time.time() >= self.renew_at

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and time.time() >= self.expires_at


class _Granted(Private):
    access_token: str = Field(pattern=_ACCESS_TOKEN)
    refresh_token: str | None = None
    id_token: str | None = None
    expires_in: float | None = Field(None, ge=0)


class _Error(Private):
    error: str
    error_description: str | None = None


class GrantRefused(NotTaken):
    """The authorization server said no, with an OAuth error `code`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__("TokenRefused", message)
        self.code = code


def refusal(reply: Reply, what: str, hidden: tuple[str | None, ...] = ()) -> Failure:
    """A `NotTaken` if the reply shows that the issuer granted nothing. A proxy's 502 or 504 does not."""
    error = reply.parse(_Error)
    if error is None or reply.status >= 500 or reply.status == 429:
        refused = (
            300 <= reply.status < 500 or reply.status == 503 or (reply.status == 500 and error is not None)
        )
        kind = NotTaken if refused else Failure
        return kind("AuthorizationServerError", f"{what} got HTTP {reply.status} and no usable answer.")
    text = f"{error.error}: {error.error_description}" if error.error_description else error.error
    for value in filter(None, hidden):
        text = text.replace(value, "[redacted]")
    return GrantRefused(error.error, f"{what} was refused ({excerpt(text)}).")


async def require_available(web: Web, url: str) -> None:
    """Sends a harmless request first, so that a token is not lost to an outage that has already begun."""
    endpoint = parse_url(url)
    if (status := (await web.request("GET", endpoint)).status) in (502, 503, 504):
        raise NotTaken("AuthorizationServerError", f"{bare(endpoint)} is unavailable (HTTP {status}).")


class TokenClient:
    def __init__(self, client: Client, openid: bool = False) -> None:
        """With `openid`, tokens keep the ID token that they came with."""
        self._client = client
        self._openid = openid
        # No issuer publishes which method a client was registered with, so the last that worked goes first.
        self._methods = ["client_secret_basic", "client_secret_post"] if client.secret else ["none"]

    async def revoke(self, web: Web, url: str, token: Token) -> bool:
        """Whether the issuer took it back (RFC 7009). With a refresh token, its access tokens end too."""
        form = urlencode({"token": token.refresh or token.access})
        for method in self._methods:
            if (await self._post(web, url, method, form)).status == 200:
                return True
        return False

    async def _post(self, web: Web, url: str, method: str, form: str) -> Reply:
        auth = ClientAuth(self._client.id, self._client.secret, method)
        _, headers, body = auth.prepare(
            "POST", url, {"Content-Type": "application/x-www-form-urlencoded"}, form
        )
        return await web.request("POST", parse_url(url), headers, body)

    async def request(self, web: Web, url: str, grant_type: str, parameters: Mapping[str, Any]) -> Token:
        form = prepare_token_request(grant_type, **parameters)
        hidden = (self._client.secret, parameters.get("refresh_token"), parameters.get("code"))
        endpoint = parse_url(url)
        failures = []
        for method in self._methods:
            asked_at = time.time()
            reply = await self._post(web, url, method, form)
            if reply.status == 200 and (granted := reply.parse(_Granted)):
                self._methods.sort(key=lambda other: other != method)
                return Token(
                    access=granted.access_token,
                    refresh=granted.refresh_token or parameters.get("refresh_token"),
                    renew_at=asked_at + RENEW_AFTER * (granted.expires_in or ASSUMED_LIFETIME),
                    expires_at=asked_at + granted.expires_in if granted.expires_in else None,
                    id_token=granted.id_token if self._openid else None,
                )
            failure = refusal(reply, f"The token request to {bare(endpoint)}", hidden)
            code = failure.code if isinstance(failure, GrantRefused) else None
            if reply.status != 401 and code not in _CLIENT_ERRORS:
                raise failure
            failures.append(failure)
        raise failures[0]
