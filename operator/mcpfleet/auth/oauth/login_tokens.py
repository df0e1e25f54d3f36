"""A person's tokens. Spending a refresh token twice can revoke the login, so the leader alone does it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from mcpfleet.auth.oauth.login_secret import Secrets, StoredLogin, read_login, with_login
from mcpfleet.auth.oauth.renewal import Renewing
from mcpfleet.auth.oauth.tokens import Denied, TokenClient
from mcpfleet.auth.oauth.web import TIMEOUT, Web
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.failure import Failure

LEADER_WAIT = 5
"""Seconds that another replica waits for the leader's refresh."""
SHORTEST_PAUSE, LONGEST_PAUSE = 2, 60

_FINAL_ERRORS = ("invalid_grant", "invalid_client", "unauthorized_client")

log = structlog.get_logger()


def login_command(namespace: str, service: str) -> str:
    return f"`mcpfleet login {service} -n {namespace}`"


def lapsed(namespace: str, service: str) -> Failure:
    return Failure(
        "LoginExpired", f"The login has expired or was revoked. Run {login_command(namespace, service)}."
    )


class LoginTokens(Renewing):
    def __init__(
        self,
        web: Web,
        service: str,
        secret_name: str,
        login: StoredLogin,
        secrets: Secrets,
        leading: Callable[[], bool],
    ) -> None:
        super().__init__(login.client)
        self.web = web
        self._namespace = web.target.namespace
        self._service = service
        self._secret_name = secret_name
        self._secrets = secrets
        self._leading = leading
        self._endpoint = TokenClient(login.client)
        self._login = login
        self._tokens.append(login.token)
        self._saved_serial = login.serial
        self._changed = asyncio.Event()
        self._timer = asyncio.create_task(self._keep_fresh())

    def observe(self, stored: StoredLogin) -> None:
        """Takes note of what the Secret holds."""
        self._saved_serial = max(self._saved_serial, stored.serial)
        self._adopt(stored)

    def _adopt(self, login: StoredLogin) -> None:
        if login.serial > self._login.serial:
            self._login = login
            self._tokens.append(login.token)
            self._changed.set()

    async def close(self) -> None:
        """Lets a refresh finish: its new token is the only one that still works."""
        self._timer.cancel()
        if self._renewal:
            await asyncio.wait([self._renewal], timeout=TIMEOUT)
        await super().close()
        if self._unsaved:
            with suppress(Failure):
                await self._synchronize()

    @property
    def _unsaved(self) -> bool:
        return self._saved_serial < self._login.serial

    def _renew_early(self) -> None:
        """Left to the leader's timer, which also runs while the service is idle."""

    async def _keep_fresh(self) -> None:
        pause = SHORTEST_PAUSE
        while self._login.token.refresh:
            until_due = 0 if self._unsaved else self._login.token.renew_at - time.time()
            await asyncio.sleep(max(pause, min(until_due, LONGEST_PAUSE)))
            try:
                if self._unsaved:
                    await self._synchronize()
                elif self._login.token.due and self._leading() and not self._login.lapsed:
                    await self._renew()
                pause = SHORTEST_PAUSE
            except Failure as failure:
                pause = min(pause * 2, LONGEST_PAUSE)
                log.warning(
                    "login not refreshed", namespace=self._namespace, name=self._service, error=str(failure)
                )

    async def _obtain(self) -> None:
        stale = self._login.token
        await self._synchronize()
        if self._login.token == stale and stale.refresh and not self._login.lapsed:
            await (self._refresh() if self._leading() else self._await_leader())
        if self._login.lapsed or not stale.refresh:
            raise lapsed(self._namespace, self._service)

    async def _refresh(self) -> None:
        login = self._login
        parameters = {"refresh_token": login.token.refresh, "resource": login.resource}
        try:
            token = await self._endpoint.request(self.web, login.token_url, "refresh_token", parameters)
            self._adopt(login.model_copy(update={"serial": login.serial + 1, "token": token}))
        except Denied as denied:
            if denied.code not in _FINAL_ERRORS:
                raise
            self._adopt(login.model_copy(update={"serial": login.serial + 1, "lapsed": True}))
        with suppress(Failure):  # The token works from memory, and the timer tries the write again.
            await self._synchronize()

    async def _await_leader(self) -> None:
        self._changed.clear()
        try:
            await within(self._changed.wait(), LEADER_WAIT)
        except TimeoutError:
            raise Failure(
                "LoginNotRefreshed",
                "The login's token no longer works, and the leader has yet to refresh it.",
            ) from None

    async def _synchronize(self) -> None:
        """Takes the Secret's tokens if they are newer, and writes ours if they are."""
        where = f"The Secret {self._secret_name}"
        try:
            async with asyncio.timeout(TIMEOUT):
                secret = await self._secrets.read(self._namespace, self._secret_name)
                stored = read_login(secret, self._service)
                if secret is None or stored is None or stored.id != self._login.id:
                    raise Failure("LoginRequired", f"{where} no longer holds this login.")
                self.observe(stored)
                ours = self._login
                if stored.serial < ours.serial and not await self._secrets.replace(with_login(secret, ours)):
                    raise Failure("LoginNotSaved", f"{where} changed while its tokens were being saved.")
                self.observe(ours)
        except Failure:
            raise
        except Exception as error:  # Its text is left out, since it may quote the Secret.
            raise Failure(
                "LoginNotSaved",
                f"{where} could not be read or written ({getattr(error, 'status', type(error).__name__)}). "
                "The operator needs get and update on it.",
            ) from None
