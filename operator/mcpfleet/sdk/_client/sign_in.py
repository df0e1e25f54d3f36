"""The token of a person who gave a gateway's URL and no token."""

import time
from datetime import UTC, datetime

from mcpfleet.runtime.single_flight import SingleFlight
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.cluster import Cluster
from mcpfleet.sdk._client.sign_in_file import SavedToken, SignInFile
from mcpfleet.sdk._client.tokens import GatewayTokens

_PROMPT_PAUSE_SECONDS = 60
"""A program that retries must not open one browser tab after another."""


class SignInTokens(GatewayTokens):
    """A saved sign-in comes first, then a Pod's token or the kubeconfig, and then the browser."""

    def __init__(self, cluster: Cluster, url: str, ca_file: str | None, may_prompt: bool = True) -> None:
        self._sign_in_file = SignInFile(url)
        self.signed_in = self._sign_in_file.path.exists()
        super().__init__(cluster)
        self._url = url
        self._ca_file = ca_file
        self._may_prompt = may_prompt
        self._saved: SavedToken | None = None
        self._refused = ""
        self._prompted_at = float("-inf")
        self._flight: SingleFlight[SavedToken] = SingleFlight()

    @property
    def minted(self) -> bool:
        return not self.signed_in and super().minted

    async def prepare(self, namespace: str) -> None:
        await self.get(namespace)

    async def get(self, namespace: str) -> str:
        if not self.signed_in:
            try:
                return await super().get(namespace)
            except errors.McpFleetError:
                if not await self._could_sign_in():
                    raise
                self.signed_in = True
        if not (saved := self._usable(self._saved) or self._usable(self._sign_in_file.token())):
            saved = await self._flight.run(None, self._renew_sign_in)
        self._saved = saved
        return saved.access

    async def mint(self, namespace: str, seconds: int) -> tuple[str, datetime]:
        """A sign-in's current token takes the place of a new one, and has its own expiry."""
        if not self._cluster.configured or self.signed_in:
            await self.get(namespace)
        if not self._saved:
            return await super().mint(namespace, seconds)
        return self._saved.access, datetime.fromtimestamp(self._saved.expires_at or self._saved.renew_at, UTC)

    def rejected(self, namespace: str, token: str) -> None:
        super().rejected(namespace, token)
        if self._saved and self._saved.access == token:
            self._refused = token

    def _usable(self, saved: SavedToken | None) -> SavedToken | None:
        return saved if saved and saved.access != self._refused and time.time() < saved.renew_at else None

    async def _could_sign_in(self) -> bool:
        if self._file or (self._cluster.configured and not self._cluster.from_kubeconfig):
            return False  # A Pod has no browser.
        from mcpfleet.sdk._client.sign_in_flow import SignInFlow

        return await SignInFlow(self._url, self._ca_file, self._sign_in_file).offered()

    async def _renew_sign_in(self) -> SavedToken:
        from mcpfleet.sdk._client.sign_in_flow import Prompt, SignInFlow

        flow, again = (
            SignInFlow(self._url, self._ca_file, self._sign_in_file),
            f"mcpfleet signin --url {self._url}",
        )
        async with flow.locked():
            saved = self._sign_in_file.token()  # Another process may have renewed it meanwhile.
            if not self._usable(saved) and not await flow.refresh(
                bool(saved and saved.access != self._refused)
            ):
                if not self._may_prompt or time.time() < self._prompted_at + _PROMPT_PAUSE_SECONDS:
                    raise errors.UnauthenticatedError(f"You are not signed in. Run `{again}`.")
                try:
                    await flow.sign_in(Prompt())
                finally:
                    self._prompted_at = time.time()
            saved = self._sign_in_file.token()
        assert saved
        return saved
