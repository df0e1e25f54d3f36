"""A person's tokens. An issuer revokes a login whose refresh token is used twice, so each is sent only once.

Before the leader sends a refresh token, it claims it: a conditional write takes the token out of the Secret.
Only proof that the issuer did not use the token puts it back. No timeout, crash or new leader can resend it.
"""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from mcpfleet.api.login import login_command
from mcpfleet.auth.oauth.login_secret import Claim, Conflict, LoginStore, StoredLogin
from mcpfleet.auth.oauth.renewal import Renewing
from mcpfleet.auth.oauth.tokens import GrantRefused, TokenClient, require_available
from mcpfleet.auth.oauth.web import Web
from mcpfleet.protocol.errors import NotTaken
from mcpfleet.runtime.backoff import backoff
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.failure import Failure

FINAL_ERRORS = (
    *("invalid_grant", "invalid_token", "access_denied", "bad_refresh_token"),
    *("interaction_required", "login_required", "consent_required"),  # OpenID Connect and Entra ID
    *("invalid_refresh_token", "token_revoked", "token_expired", "expired_token", "account_inactive"),
)
"""The errors after which only a new login helps. Some issuers send them with HTTP 200."""
_CLIENT_REFUSED = ("invalid_client", "unauthorized_client", "incorrect_client_credentials")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoginLimits:
    """Times in seconds."""

    refresh: float = 300
    """How long the issuer may take. It is long because the answer holds the only token that still works."""
    leader_wait: float = 5
    """How long a call waits for another replica's refresh."""
    replica_wait: float = 30
    """The same for a personal login."""
    early_gap: float = 30
    """The least time between attempts to refresh a personal token that still works."""
    shortest_pause: float = 2
    longest_pause: float = 60
    shutdown: float = 20


def lapsed(namespace: str, service: str) -> Failure:
    return Failure(
        "LoginExpired", f"The login has expired or was revoked. Run {login_command(namespace, service)}."
    )


class LoginTokens(Renewing):
    _final_errors: tuple[str, ...] = (*FINAL_ERRORS, *_CLIENT_REFUSED)

    def __init__(
        self,
        web: Web,
        store: LoginStore,
        login: StoredLogin,
        leading: Callable[[], bool],
        limits: LoginLimits,
    ) -> None:
        super().__init__(login.client)
        self.web = web
        self._store = store
        self._leading = leading
        self._limits = limits
        self._endpoint = TokenClient(login.client)
        self._holder = uuid.uuid4().hex
        self._login = login
        self._tokens.append(login.token)
        self._unsaved = False
        """Whether the Secret may be behind what this replica knows."""
        self._writing = asyncio.Lock()
        self._refreshed = asyncio.Event()
        self._timer = asyncio.create_task(self._keep_fresh())

    def observe(self, stored: StoredLogin) -> None:
        """Takes note of what the Secret holds."""
        if not self._is_our_claim(stored):
            self._adopt(stored)
        elif stored.serial == self._login.serial:
            self._unsaved = True

    def scope_advice(self, scopes: Sequence[str]) -> str:
        wanted = [*self._login.extra_scopes, *(scopes or ["SCOPE"])]
        return f"Run {login_command(self._store.namespace, self._store.service, wanted)}."

    async def close(self) -> None:
        """Lets a refresh finish and saves it, since its new token is the only one that still works."""
        self._timer.cancel()
        try:
            async with self._writing:
                for failures in range(1, 10):
                    if not self._unsaved:
                        break
                    try:
                        await self._synchronize()
                    except Failure:
                        await asyncio.sleep(self._pause(failures))
        finally:
            await super().close()

    def _is_our_claim(self, stored: StoredLogin) -> bool:
        return stored.claim is not None and stored.claim.holder == self._holder

    def _adopt(self, login: StoredLogin) -> None:
        if login.version > self._login.version:
            self._login = login
            if not login.claim:
                self._tokens.append(login.token)
                self._refreshed.set()

    def _renew_early(self) -> None:
        """The leader's timer does this, and it also runs while the service is idle."""

    def _pause(self, failures: int) -> float:
        return backoff(failures, self._limits.longest_pause, first=self._limits.shortest_pause)

    async def _keep_fresh(self) -> None:
        failures = 0
        while True:
            until_due = 0 if self._unsaved else self._login.token.renew_at - time.time()
            await asyncio.sleep(max(self._pause(failures + 1), min(until_due, self._limits.longest_pause)))
            try:
                if self._unsaved:
                    async with self._writing:
                        await self._synchronize()
                elif self._login.token.due and self._login.refreshable and self._leading():
                    await self._renew()
                failures = 0
            except Failure as failure:
                failures += 1
                self._warn("login not refreshed", failure)

    async def _obtain(self) -> None:
        stale = self._login.token.renew_at
        async with self._writing:
            await self._synchronize()
            if self._login.token.renew_at == stale and self._login.refreshable and self._leading():
                await self._refresh()
        if self._login.token.renew_at == stale and (self._login.refreshable or self._login.claimed):
            await self._await_leader()
        if self._login.lapsed or (self._login.token.renew_at == stale and not self._login.token.refresh):
            raise lapsed(self._store.namespace, self._store.service)

    async def _refresh(self) -> None:
        login, web = self._login, replace(self.web, timeout=self._limits.refresh)
        await require_available(web, login.token_url)
        if not await self._claim(login):
            return
        parameters = {"refresh_token": login.token.refresh, "resource": login.resource}
        spent = login.successor(token=login.token.without_refresh())
        outcome = spent if login.rotates else login.successor()  # This holds if no answer says otherwise.
        try:
            token = await self._endpoint.request(web, login.token_url, "refresh_token", parameters)
            outcome = login.successor(token=token, rotates=token.refresh != login.token.refresh)
        except Failure as failure:
            if isinstance(failure, GrantRefused) and failure.code in self._final_errors:
                outcome = login.successor(lapsed=True)
            elif isinstance(failure, NotTaken) or not login.rotates:
                outcome = login.successor()
                if isinstance(failure, GrantRefused):
                    advice = (
                        f"If that lasts, run {login_command(self._store.namespace, self._store.service)}."
                    )
                    raise GrantRefused(failure.code, f"{failure.message} {advice}") from None
                raise
            self._warn("login cannot be refreshed again", failure)
        finally:
            self._adopt(outcome)
            with suppress(Failure):  # The token works from memory, and the timer tries the write again.
                await self._synchronize()

    async def _claim(self, login: StoredLogin) -> bool:
        """Returns False if another replica was first."""
        secret, stored = await self._store.read()
        self.observe(stored)
        if self._login is not login:
            return False
        claim = Claim(holder=self._holder, expires_at=time.time() + 2 * self._limits.refresh)
        token = login.token.without_refresh() if login.rotates else login.token
        self._unsaved = True  # A write that seems to fail may have been made.
        try:
            await self._store.write(secret, login.model_copy(update={"claim": claim, "token": token}))
        except Conflict:
            await self._synchronize()
            return False
        return True

    async def _await_leader(self) -> None:
        self._refreshed.clear()
        try:
            await within(self._refreshed.wait(), self._limits.leader_wait)
        except TimeoutError:
            message = "The login's token no longer works, and another replica has yet to refresh it."
            raise Failure("LoginNotRefreshed", message) from None

    async def _synchronize(self) -> None:
        """Takes the Secret's tokens if they are newer, and writes ours if they are. Needs `_writing`."""
        try:
            secret, stored = await self._store.read()
        except Failure as failure:
            self._unsaved &= failure.reason != "LoginRequired"
            raise
        self.observe(stored)
        if self._is_our_claim(stored) and stored.serial == self._login.serial:
            self._adopt(self._login.successor())  # The token was claimed but never sent, so it goes back.
        if stored.serial < self._login.serial:
            self._unsaved = True
            await self._store.write(secret, self._login)
        self._unsaved = False

    def _warn(self, event: str, failure: Failure) -> None:
        service = f"{self._store.namespace}/{self._store.service}"
        log.warning(event, extra={"service": service, "error": str(failure)})
