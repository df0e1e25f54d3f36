"""The logins of everyone who uses one service with `auth.login.perCaller`."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from mcpfleet.api.auth import Login
from mcpfleet.api.login import LoginState
from mcpfleet.auth.oauth.consent import PendingLogin, begin_login, finish_login
from mcpfleet.auth.oauth.login_records import LoginRecord, LoginRecords, unavailable
from mcpfleet.auth.oauth.login_secret import Conflict
from mcpfleet.auth.oauth.login_tokens import LoginLimits
from mcpfleet.auth.oauth.personal_tokens import PersonalTokens
from mcpfleet.auth.oauth.tokens import Client, TokenClient
from mcpfleet.auth.oauth.web import Web
from mcpfleet.fleet.desired import Key
from mcpfleet.kube.kinds import Object, version_of
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter
from mcpfleet.runtime.tasks import TaskSet

log = logging.getLogger(__name__)

_WRITE_ATTEMPTS = 5
_FIRST_LIST_SECONDS = 5


class _Seen(NamedTuple):
    version: int
    person: str
    sealed: str
    """Empty after a logout here, so that a late watch event cannot bring the login back."""


class WatchedLogins:
    """Implements `upstream.targets.PersonalLogins`. A login is decrypted when its person first calls."""

    def __init__(
        self, records: LoginRecords, web: Web, grant: Login, client: Client | None, limits: LoginLimits
    ) -> None:
        self.binding = records.binding
        self.origin = str(web.server.origin())
        self._records = records
        self._web = web
        self._grant = grant
        self._client = client
        self._limits = limits
        self._seen: dict[str, _Seen] = {}
        """By the McpLogin's name."""
        self._tokens: dict[str, PersonalTokens] = {}
        self._changed = asyncio.Event()
        self._reads = KeyedRateLimiter(per_second=1, burst=5)
        self._closing = TaskSet()
        self._informer = records.informer(self._observe)
        self._watch = asyncio.create_task(self._informer.run())

    def configure(self, web: Web, grant: Login) -> None:
        self._web, self._grant = web, grant
        for tokens in self._tokens.values():
            tokens.web = web

    async def close(self) -> None:
        self._watch.cancel()
        for person in list(self._tokens):
            self._drop(person)
        await self._closing.wait()

    async def await_first_list(self) -> None:
        if not (self._informer.has_synced.is_set() or self._informer.error):
            with suppress(TimeoutError):
                await within(self._informer.has_synced.wait(), _FIRST_LIST_SECONDS)

    def credentials(self, person: str) -> PersonalTokens | None:
        tokens = self._tokens.get(person) or self._open(person)
        return tokens if tokens and tokens.usable else None

    def state(self, person: str) -> LoginState:
        if self.credentials(person):
            return LoginState.LOGGED_IN
        return LoginState.EXPIRED if person in self._tokens else LoginState.REQUIRED

    async def reread(self, person: str) -> None:
        if self._reads.admit(person) and (record := await self._records.read(person)):
            self._note(record)

    async def wait_for(self, person: str) -> None:
        while not self.credentials(person):
            await self._changed.wait()

    async def begin(self, person: str, redirect_uri: str, scopes: Sequence[str]) -> tuple[str, bytes]:
        if error := self._informer.error:  # Nobody should consent only to find that it cannot be stored.
            raise unavailable(error)
        former = self._tokens.get(person) or self._open(person)
        scopes = list(dict.fromkeys([*(former.extra_scopes if former else ()), *scopes]))
        url, pending = await begin_login(self._web, self._grant, self._client, redirect_uri, scopes)
        return url, pending.model_dump_json().encode()

    async def finish(self, person: str, pending: bytes, answer: Mapping[str, str]) -> None:
        login = await finish_login(self._web, PendingLogin.model_validate_json(pending), answer)
        for _ in range(_WRITE_ATTEMPTS):
            with suppress(Conflict):  # A replica is refreshing the former login.
                self._note(await self._records.write(person, login, await self._records.read(person)))
                return self._log("Logged in", person)
        raise Conflict("Your former login kept changing. Log in again.")

    async def log_out(self, person: str) -> bool:
        if not (record := await self._records.read(person)):
            return False
        await self._records.delete(person)
        self._seen[self._records.name(person)] = _Seen(version_of(record), person, "")
        self._drop(person)
        self._log("Logged out", person)
        login = self._records.open(person, record["spec"]["sealedTokens"])
        if login and login.revocation_url:
            client = self._client if self._client and self._client.id == login.client.id else login.client
            with suppress(Failure):  # The tokens are gone from here either way.
                await TokenClient(client).revoke(self._web, login.revocation_url, login.token)
        return True

    def _log(self, event: str, person: str) -> None:
        log.info(
            event, extra={"service": f"{self._records.namespace}/{self._records.service}", "caller": person}
        )

    def _observe(self, key: Key, record: Object | None) -> None:
        if record:
            self._note(record)
        elif seen := self._seen.pop(key[1], None):
            self._drop(seen.person)

    def _note(self, record: Object) -> None:
        name, spec = record["metadata"]["name"], record["spec"]
        seen = _Seen(version_of(record), spec["caller"], spec["sealedTokens"])
        is_late = name in self._seen and seen.version <= self._seen[name].version
        if is_late or name != self._records.name(seen.person):
            return
        self._seen[name] = seen
        if tokens := self._tokens.get(seen.person):
            login = self._records.open(seen.person, seen.sealed)
            if login and login.id == tokens.login_id:
                tokens.observe(login)
            else:
                self._drop(seen.person)
        self._changed.set()
        self._changed = asyncio.Event()

    def _open(self, person: str) -> PersonalTokens | None:
        seen = None if self._watch.cancelling() else self._seen.get(self._records.name(person))
        if not (seen and (login := self._records.open(person, seen.sealed))):
            return None
        store = LoginRecord(self._records, person, login.id)
        tokens = self._tokens[person] = PersonalTokens(self._web, store, login, self._client, self._limits)
        return tokens

    def _drop(self, person: str) -> None:
        if tokens := self._tokens.pop(person, None):
            self._closing.spawn(tokens.close())
