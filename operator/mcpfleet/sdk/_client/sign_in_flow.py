"""Signing in to a gateway, refreshing and signing out, as any MCP client does."""

import asyncio
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import AsyncFileLock

from mcpfleet.api.auth import Login
from mcpfleet.auth.oauth.consent import begin_login, finish_login
from mcpfleet.auth.oauth.login_secret import StoredLogin
from mcpfleet.auth.oauth.loopback import loopback_redirect
from mcpfleet.auth.oauth.tokens import Client, GrantRefused, TokenClient
from mcpfleet.auth.oauth.web import Web
from mcpfleet.kube.login import is_loopback
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.net.tls import TlsMaterial
from mcpfleet.runtime.failure import Failure
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.sign_in_file import SignInFile
from mcpfleet.upstream.targets import HttpTarget


def print_link(url: str) -> None:
    print(f"To sign in, open:\n\n  {url}\n", file=sys.stderr, flush=True)


def open_link(url: str) -> None:
    """The browser gets no stdin or stdout, which `mcpfleet connect` uses for MCP."""
    print_link(url)
    command, quiet = [sys.executable, "-I", "-m", "webbrowser", url], subprocess.DEVNULL
    browser = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
    threading.Thread(target=browser.wait, daemon=True).start()


@dataclass(frozen=True)
class Prompt:
    """How a person is asked to sign in."""

    visit: Callable[[str], None] = open_link
    seconds: float = 300
    client_id: str | None = None
    port: int = 0


class SignInFlow:
    """Hold `locked()` around each step. Processes then share one refresh, or one browser tab."""

    def __init__(self, url: str, ca_file: str | None, file: SignInFile) -> None:
        tls = TlsMaterial(Path(ca_file).read_text("ascii", "ignore")) if ca_file else None
        self._url = url
        self._file = file
        self._web = Web(AddressPolicy(local=True), HttpTarget(url, "", tls=tls))

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        try:
            async with AsyncFileLock(self._file.lock_path(), run_in_executor=False):
                yield
        except Failure as failure:
            kind = errors.ForbiddenError if failure.reason == "LoginRefused" else errors.UnavailableError
            message = failure.message.replace("pass --client-id", "run `mcpfleet signin` with --client-id")
            raise kind(f"Company sign-in at {self._url}: {message}") from None

    async def offered(self) -> bool:
        """Whether the gateway has company sign-in."""
        try:
            reply = await self._web.request("GET", self._web.server / ".well-known/oauth-protected-resource")
        except Failure as failure:
            raise errors.UnavailableError(
                f"Cannot reach the gateway at {self._url}: {failure.message}"
            ) from None
        return reply.status == 200

    async def sign_in(self, prompt: Prompt) -> None:
        if self._web.server.scheme != "https" and not is_loopback(self._url):
            raise errors.InvalidError("Signing in needs the gateway's https URL.")
        client = Client(id=prompt.client_id) if prompt.client_id else None
        grant = Login.model_validate({"assumePkce": True})
        try:
            async with (
                asyncio.timeout(prompt.seconds),
                loopback_redirect("127.0.0.1", prompt.port) as redirect,
            ):
                url, pending = await begin_login(self._web, grant, client, redirect.uri)
                prompt.visit("".join(filter(str.isprintable, url)))
                login = await finish_login(self._web, pending, await redirect.answer_to(url))
        except TimeoutError:
            raise errors.UnauthenticatedError(f"Nobody signed in within {prompt.seconds:g}s.") from None
        self._file.write(login.model_dump_json())

    async def refresh(self, still_accepted: bool) -> bool:
        """False when the person has to sign in again. In an outage, a token that still works is kept."""
        login = self._saved()
        if login is None:
            return False
        usable = still_accepted and not login.token.expired
        if not login.token.refresh:
            return usable
        parameters = {"refresh_token": login.token.refresh, "resource": login.resource}
        try:
            token = await TokenClient(login.client).request(
                self._web, login.token_url, "refresh_token", parameters
            )
        except GrantRefused:
            return False
        except Failure:
            if not usable:
                raise
            retry_at = min(time.time() + 10, login.token.expires_at or float("inf"))
            token = login.token.model_copy(update={"renew_at": retry_at})
        self._file.write(login.model_copy(update={"token": token}).model_dump_json())
        return True

    async def sign_out(self) -> bool:
        """Deletes the file, even if the tokens cannot be revoked. False when there was no sign-in."""
        login = self._saved()
        self._file.path.unlink(missing_ok=True)
        url = login and login.revocation_url
        if login and url and not await TokenClient(login.client).revoke(self._web, url, login.token):
            raise Failure("TokenRefused", f"{login.issuer} did not take the tokens back.")
        return login is not None

    def _saved(self) -> StoredLogin | None:
        with suppress(OSError, ValueError):
            return StoredLogin.model_validate_json(self._file.path.read_bytes())
        return None
