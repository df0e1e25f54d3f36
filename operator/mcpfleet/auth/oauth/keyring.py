"""The credentials of every service that uses OAuth. They are kept while its settings stay the same."""

import base64
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar, cast

from mcpfleet.api.auth import Auth, ClientCredentials, Login
from mcpfleet.api.login import login_command
from mcpfleet.auth.oauth.client_credentials import ClientTokens
from mcpfleet.auth.oauth.login_records import LoginRecords
from mcpfleet.auth.oauth.login_secret import (
    LoginSecret,
    LoginSecretStore,
    Secret,
    read_login,
    require_made_for,
)
from mcpfleet.auth.oauth.login_tokens import LoginLimits, LoginTokens, lapsed
from mcpfleet.auth.oauth.personal_logins import WatchedLogins
from mcpfleet.auth.oauth.renewal import Renewing
from mcpfleet.auth.oauth.tokens import Client
from mcpfleet.auth.oauth.web import Web, bare
from mcpfleet.fleet.desired import Blocked, Key
from mcpfleet.gateway.seal import Seal
from mcpfleet.kube.client import Kube
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.tasks import TaskSet
from mcpfleet.upstream.targets import HttpTarget

R = TypeVar("R", bound=Renewing | WatchedLogins)


class Keyring:
    def __init__(
        self,
        policy: AddressPolicy,
        secrets: LoginSecretStore,
        leading: Callable[[], bool],
        limits: LoginLimits | None = None,
        personal: tuple[Kube, Seal] | None = None,
    ) -> None:
        """`personal` is where personal logins are stored, and what encrypts them."""
        self._personal = personal
        self._limits = limits or LoginLimits()
        self._policy = policy
        self._secrets = secrets
        self._leading = leading
        self._held: dict[Key, tuple[object, Renewing | WatchedLogins]] = {}
        self._closing = TaskSet()

    def authorize(
        self, key: Key, auth: Auth, target: HttpTarget, secret: Secret | None, uid: str = ""
    ) -> HttpTarget | Blocked:
        """`target` with credentials. `secret` is the one that `auth.secret_name` names."""
        web = Web(self._policy, target)
        credentials: Renewing | WatchedLogins | Blocked
        try:
            if web.server.user or any(name.lower() == "authorization" for name in target.headers):
                raise Failure("InvalidConfig", "auth sets Authorization: remove it from headers or the url.")
            if auth.client_credentials:
                credentials = self._client_tokens(key, auth.client_credentials, web, secret)
            elif auth.login and auth.login.per_caller:
                credentials = self._personal_logins(key, uid, auth.login, web, secret)
            else:
                credentials = self._login_tokens(key, auth.secret_name(key[1]), web, secret)
        except Failure as failure:
            credentials = Blocked(failure.reason, failure.message, stalled=True)
        if isinstance(credentials, Blocked):
            self.forget(key)
            return credentials
        if isinstance(credentials, WatchedLogins):
            return replace(target, logins=credentials)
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
        client = _client_in(secret, grant.secret_name, ("clientId", "clientSecret"))
        if isinstance(client, Blocked):
            return client
        return self._hold(key, (web.target, grant, client), lambda: ClientTokens(web, grant, client))

    def _personal_logins(
        self, key: Key, uid: str, grant: Login, web: Web, secret: Secret | None
    ) -> WatchedLogins | Blocked:
        client = _client_in(secret, grant.secret_name, ("clientId",)) if grant.secret_name else None
        if isinstance(client, Blocked):
            return client
        assert self._personal
        # A Host header can lead the same URL to another server.
        hosts = [text for name, text in web.target.headers.items() if name.lower() == "host"]
        records = LoginRecords(*self._personal, *key, uid, " ".join([bare(web.server), *hosts]))
        logins = self._hold(
            key, (records.binding, client), lambda: WatchedLogins(records, web, grant, client, self._limits)
        )
        logins.configure(web, grant)
        return logins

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


def _client_in(secret: Secret | None, name: str, required: tuple[str, ...]) -> Client | Blocked:
    keys = " and ".join(required)
    if secret is None:
        return Blocked("SecretNotFound", f"The Secret {name} is missing: create it with {keys}.")
    data = secret.get("data") or {}
    # They are stripped, since `echo` and editors end a value with a newline.
    values = {
        key: base64.b64decode(data.get(key, "")).decode("utf-8-sig", "replace").strip()
        for key in ("clientId", "clientSecret")
    }
    if not all(values[key] for key in required):
        return Blocked(
            "SecretKeyNotFound", f"The Secret {name} needs the key{'s' * (len(required) > 1)} {keys}."
        )
    return Client(id=values["clientId"], secret=values["clientSecret"] or None)
