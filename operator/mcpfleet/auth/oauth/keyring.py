"""The credentials of every service that uses OAuth. They are kept while its settings stay the same."""

import base64
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar, cast

from mcpfleet.api.auth import Auth, ClientCredentials
from mcpfleet.auth.oauth.client_credentials import ClientTokens
from mcpfleet.auth.oauth.login_secret import LoginSecret, Secret, Secrets, read_login, require_made_for
from mcpfleet.auth.oauth.login_tokens import LoginLimits, LoginTokens, lapsed, login_command
from mcpfleet.auth.oauth.renewal import Renewing
from mcpfleet.auth.oauth.tokens import Client
from mcpfleet.auth.oauth.web import Web, bare
from mcpfleet.fleet.desired import Blocked, Key
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.tasks import TaskSet
from mcpfleet.upstream.targets import HttpTarget

R = TypeVar("R", bound=Renewing)


class Keyring:
    def __init__(
        self,
        policy: AddressPolicy,
        secrets: Secrets,
        leading: Callable[[], bool],
        limits: LoginLimits | None = None,
    ) -> None:
        self._limits = limits or LoginLimits()
        self._policy = policy
        self._secrets = secrets
        self._leading = leading
        self._held: dict[Key, tuple[object, Renewing]] = {}
        self._closing = TaskSet()

    def authorize(
        self, key: Key, auth: Auth, target: HttpTarget, secret: Secret | None
    ) -> HttpTarget | Blocked:
        """`target` with credentials. `secret` is the one that `auth.secret_name` names."""
        web = Web(self._policy, target)
        credentials: Renewing | Blocked
        try:
            if web.server.user or any(name.lower() == "authorization" for name in target.headers):
                raise Failure("InvalidConfig", "auth sets Authorization: remove it from headers or the url.")
            if auth.client_credentials:
                credentials = self._client_tokens(key, auth.client_credentials, web, secret)
            else:
                credentials = self._login_tokens(key, auth.secret_name(key[1]), web, secret)
        except Failure as failure:
            credentials = Blocked(failure.reason, failure.message, stalled=True)
        if isinstance(credentials, Blocked):
            self.forget(key)
            return credentials
        return replace(target, credentials=credentials)

    def forget(self, key: Key) -> None:
        if held := self._held.pop(key, None):
            self._closing.spawn(held[1].close())

    async def close(self) -> None:
        for key in list(self._held):
            self.forget(key)
        await self._closing.wait(self._limits.shutdown)
        await self._closing.cancel()

    def _hold(self, key: Key, identity: object, make: Callable[[], R]) -> R:
        if key not in self._held or self._held[key][0] != identity:
            self.forget(key)
            self._held[key] = identity, make()
        return cast(R, self._held[key][1])

    def _client_tokens(
        self, key: Key, grant: ClientCredentials, web: Web, secret: Secret | None
    ) -> ClientTokens | Blocked:
        where = f"The Secret {grant.secret_name}"
        if secret is None:
            return Blocked("SecretNotFound", f"{where} is missing: create it with clientId and clientSecret.")
        data = secret.get("data") or {}
        # Stripped, since `echo` and editors end a value with a newline.
        client_id, client_secret = (
            base64.b64decode(data.get(name, "")).decode("utf-8-sig", "replace").strip()
            for name in ("clientId", "clientSecret")
        )
        if not (client_id and client_secret):
            return Blocked("SecretKeyNotFound", f"{where} needs the keys clientId and clientSecret.")
        client = Client(id=client_id, secret=client_secret)
        return self._hold(key, (web.target, grant, client), lambda: ClientTokens(web, grant, client))

    def _login_tokens(
        self, key: Key, secret_name: str, web: Web, secret: Secret | None
    ) -> LoginTokens | Blocked:
        service = key[1]
        require_made_for(secret, service)
        login = read_login(secret, service)
        if login is None or login.server != bare(web.server):
            cause = "Nobody has logged in" if login is None else "The login was made for another url"
            return Blocked("LoginRequired", f"{cause}. Run {login_command(*key)}.", accepted=True)
        if login.lapsed:
            failure = lapsed(*key)
            return Blocked(failure.reason, failure.message, stalled=True, accepted=True)
        stored = LoginSecret(self._secrets, key[0], secret_name, service, login.id)
        tokens = self._hold(
            key,
            (secret_name, login.id),
            lambda: LoginTokens(web, stored, login, self._leading, self._limits),
        )
        tokens.observe(login)
        tokens.web = web  # New headers or TLS settings keep the tokens, which may not be saved yet.
        return tokens
