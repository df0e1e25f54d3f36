"""The McpService watch: kopf under supervision, and a list-and-diff for whatever a gap in it hid."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import aiohttp
import kopf

from mcpfleet.api import names
from mcpfleet.fleet.desired import Key
from mcpfleet.kube.client import MAX_EVENT_BYTES, Kube, refusal
from mcpfleet.kube.decoding import decode, pruned
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import MCP_SERVICE, Object, key_of
from mcpfleet.runtime.deadline import within

log = logging.getLogger(__name__)

DEAD_AFTER = 20
"""Seconds without a watch, on an API server that answers, after which we call ourselves broken."""
_WATCH_SECONDS = 30
_SILENCE_SECONDS = 75
_DIFF_SECONDS = 600
_OBJECTS_PER_TURN = 25


class ServiceWatch:
    """Calls `changed(key, object)`, with None for a deletion. The same version may come more than once."""

    def __init__(
        self,
        kube: Kube,
        namespaces: Sequence[str],
        changed: Callable[[Key, Object | None], None],
        after_kopf_starts: Callable[[], None],
    ) -> None:
        self.listed = asyncio.Event()
        self.heard_at = time.monotonic()
        self._kube = kube
        self._namespaces = namespaces
        self._changed = changed
        self._after_kopf_starts = after_kopf_starts
        self._versions: dict[Key, int] = {}
        self._heard_during_diff: dict[Key, int] = {}
        self._diff_due = asyncio.Event()
        self._trouble = ""
        self._broken_at: float | None = None

    @property
    def dead(self) -> str | None:
        """Why the watch is dead. An outage does not count: a restart would only drop working connections."""
        broken = self._broken_at is not None and time.monotonic() - self._broken_at > DEAD_AFTER
        return self._trouble if broken else None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_watching())
            tasks.create_task(self._keep_diffing())

    async def _keep_watching(self) -> NoReturn:
        while True:
            try:
                # kopf would wait in silence for ever if the CRD were missing.
                await self._kube.request("GET", MCP_SERVICE.path(self._namespaces[0]), query={"limit": "1"})
                await self._run_kopf()
            except Exception as error:
                self._note(error)
            await asyncio.sleep(random.uniform(0.5, 1.5))

    def _note(self, error: Exception) -> None:
        code = error.code if isinstance(error, KubeError) else None
        trouble = "The McpService CRD is missing: run `kubectl apply -f crds`." if code == 404 else str(error)
        if code is not None and (code in (0, 429) or code >= 500):
            self._broken_at = None
        elif self._broken_at is None:
            self._broken_at = time.monotonic()
        if trouble != self._trouble:
            log.warning("Cannot watch McpServices, and will keep trying: %s", trouble)
        self._trouble = trouble

    async def _run_kopf(self) -> NoReturn:
        async with aiohttp.ClientSession(middlewares=[self._send_for_kopf]) as session:
            tasks = await kopf.spawn_tasks(
                registry=self._handlers(session),
                settings=_kopf_settings(),
                standalone=True,
                clusterwide="" in self._namespaces,
                namespaces=[namespace for namespace in self._namespaces if namespace],
            )
            self._after_kopf_starts()  # It takes over SIGTERM.
            try:
                started = time.monotonic()
                while time.monotonic() - max(started, self.heard_at) < _SILENCE_SECONDS:
                    ended, _ = await asyncio.wait(tasks, timeout=5, return_when=asyncio.FIRST_COMPLETED)
                    for task in ended:
                        task.result()
                        raise RuntimeError(f"kopf's {task.get_name()} ended.")
                raise RuntimeError("The watch fell silent.")
            finally:
                # Not kopf.run_tasks, which would cancel every task of the process.
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    def _handlers(self, session: aiohttp.ClientSession) -> kopf.OperatorRegistry:
        registry = kopf.OperatorRegistry()

        @kopf.on.login(registry=registry)
        async def login(**_: Any) -> kopf.AiohttpSession:
            return kopf.AiohttpSession(server="http://kubernetes", aiohttp_session=session)

        # Returns None, since kopf would write anything else into the status.
        @kopf.on.event(names.GROUP, names.VERSION, names.PLURAL, registry=registry)
        async def on_event(event: kopf.RawEvent, **_: Any) -> None:
            self._on_event(dict(event["object"]), deleted=event["type"] == "DELETED")

        return registry

    def _on_event(self, body: Object, deleted: bool) -> None:
        key = key_of(body)
        if _version(body) >= self._versions.get(key, 0):  # Else the diff has been here already.
            self._heard_during_diff[key] = _version(body)
            self._deliver(key, None if deleted else body)

    async def _send_for_kopf(self, request: aiohttp.ClientRequest, _: object) -> aiohttp.ClientResponse:
        """kopf's requests go through our client, which renews credentials, and tell us how the watch is."""
        response = await self._kube.send(request.method, request.url.raw_path_qs, seconds=2 * _WATCH_SECONDS)
        if response.status >= 300:
            raise refusal(response.status, await response.read())
        if "watch" in request.url.query:
            if self._trouble:
                log.info("Watching McpServices again.")
            self._trouble, self._broken_at = "", None
            self._hear()
            response.content = _Lines(response.content, self._hear)  # type: ignore[assignment]
            return response
        answer = decode(await response.read())
        if request.url.name == names.PLURAL:
            # After a gap kopf would start a task for each object at once, and never say what went missing.
            # It gets only the version to watch from, and the diff does the listing.
            answer |= {"items": [], "metadata": {"resourceVersion": str(_version(answer))}}
            self._diff_due.set()

        async def parsed() -> Any:
            return answer

        response.json = parsed  # type: ignore[assignment]
        return response

    def _hear(self) -> None:
        self.heard_at = time.monotonic()

    async def _keep_diffing(self) -> NoReturn:
        while True:
            with suppress(TimeoutError):
                await within(self._diff_due.wait(), _DIFF_SECONDS)
            self._diff_due.clear()
            try:
                await self._diff()
            except KubeError as error:
                log.debug("Cannot list McpServices: %s", error)
                self._diff_due.set()
                await asyncio.sleep(1)

    async def _diff(self) -> None:
        for namespace in self._namespaces:
            self._heard_during_diff.clear()
            gone = {key for key in self._versions if namespace in ("", key[0])}
            async for page in self._kube.pages(MCP_SERVICE, namespace):
                for number, body in enumerate(page["items"], 1):
                    gone.discard(key_of(body))
                    self._deliver_listed(key_of(body), body, page)
                    if number % _OBJECTS_PER_TURN == 0:
                        await asyncio.sleep(0)
            for key in gone:
                self._deliver_listed(key, None, page)
        self.listed.set()

    def _deliver_listed(self, key: Key, body: Object | None, page: Object) -> None:
        if self._heard_during_diff.get(key, 0) <= _version(page):  # Else the watch knows better.
            self._deliver(key, body)

    def _deliver(self, key: Key, body: Object | None) -> None:
        if body is None:
            self._versions.pop(key, None)
        elif self._versions.get(key) == _version(body):
            return
        else:
            self._versions[key] = _version(body)
        try:
            self._changed(key, body)
        except Exception:  # One odd object must not stop the others.
            log.exception("Could not handle the McpService %s/%s", *key)


def _version(body: Object) -> int:
    return int(body["metadata"]["resourceVersion"])


class _Lines:
    """A watch's body for kopf, whose parser one tenant's deeply nested object would bring down."""

    def __init__(self, content: aiohttp.StreamReader, heard: Callable[[], None]) -> None:
        self._content = content
        self._heard = heard

    def __getattr__(self, name: str) -> Any:
        return getattr(self._content, name)

    async def iter_chunked(self, _size: int) -> AsyncIterator[bytes]:
        while (line := await self._content.readline(max_line_length=MAX_EVENT_BYTES)).endswith(b"\n"):
            self._heard()
            yield pruned(line)


class _NoDiffs(kopf.DiffBaseStorage):
    """Event handlers need no diffs. kopf's own storage would copy each object and parse its annotations."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


def _kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    # It would SIGKILL us ten minutes after a restart of kopf.
    settings.process.ultimate_exiting_timeout = None
    settings.posting.enabled = False
    settings.scanning.disabled = True  # Needs no right to read CRDs or namespaces.
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.networking.error_backoffs = ()
    settings.queueing.idle_timeout = 0.2
    settings.watching.chunk_size = 1
    settings.watching.server_timeout = _WATCH_SECONDS
    settings.watching.inactivity_timeout = _WATCH_SECONDS + 10
    return settings
