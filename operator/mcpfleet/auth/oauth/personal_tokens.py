"""One person's tokens under `auth.login.perCaller`. Whichever replica has their call refreshes them."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

from mcpfleet.auth.oauth.login_secret import LoginStore, StoredLogin
from mcpfleet.auth.oauth.login_tokens import FINAL_ERRORS, LoginLimits, LoginTokens
from mcpfleet.auth.oauth.tokens import Client, TokenClient
from mcpfleet.auth.oauth.web import Web
from mcpfleet.runtime.failure import Failure


class PersonalTokens(LoginTokens):
    """They are refreshed only when they are used, so people who are away cost no request."""

    def __init__(
        self, web: Web, store: LoginStore, login: StoredLogin, client: Client | None, limits: LoginLimits
    ) -> None:
        """`client` is the one in the service's Secret, whose secret may be newer than the login's."""
        super().__init__(web, store, login, lambda: True, replace(limits, leader_wait=limits.replica_wait))
        self.login_id = login.id
        self._attempted = asyncio.Event()
        self._next_early_renewal = 0.0
        if client and client.id == login.client.id:
            self._client, self._endpoint = client, TokenClient(client)
            self._final_errors = FINAL_ERRORS  # A wrong client secret can be corrected, and ends no login.

    @property
    def usable(self) -> bool:
        login = self._login
        return not login.lapsed and (not login.token.expired or bool(login.token.refresh) or login.claimed)

    @property
    def extra_scopes(self) -> Sequence[str]:
        return self._login.extra_scopes

    def _renew_early(self) -> None:
        if self._login.refreshable and time.monotonic() >= self._next_early_renewal:
            self._next_early_renewal = time.monotonic() + self._limits.early_gap
            self._renewal.start(None, self._paced_renewal)

    async def _obtain(self) -> None:
        try:
            await super()._obtain()
        finally:
            self._attempted.set()

    async def _keep_fresh(self) -> None:
        """Only saves what a refresh could not."""
        failures = 0
        while await self._attempted.wait():
            if not self._unsaved:
                failures = 0
                self._attempted.clear()
                continue
            failures += 1
            await asyncio.sleep(self._pause(failures))
            try:
                async with self._writing:
                    await self._synchronize()
            except Failure as failure:
                self._warn("login not saved", failure)
