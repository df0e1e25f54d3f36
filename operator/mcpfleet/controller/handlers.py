"""The kopf handlers through which changes to mcpfleet's own resources enter reconciliation."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import aiohttp
import kopf
from yarl import URL

from mcpfleet.api.names import GROUP
from mcpfleet.kube.client import Kube, in_words, refusal
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.informer import Informer, OnChange
from mcpfleet.kube.kinds import Kind, key_of
from mcpfleet.runtime.deadline import within

log = logging.getLogger(__name__)

_WATCH_SECONDS = 30
_RESTART_SECONDS = 60
_RESYNC_SECONDS = 600


class Handlers:
    """Runs kopf. Each event passes through an informer, which adds the deletions that kopf misses.

    kopf stops on an API error, or on an object that nests too deeply for its parser. The informers then
    watch by themselves until kopf is started again, so that neither stops reconciliation.
    """

    def __init__(self, kube: Kube, scopes: Sequence[str], after_kopf_starts: Callable[[], None]) -> None:
        self.informers: list[Informer] = []
        self._kube = kube
        self._scopes = scopes
        self._after_kopf_starts = after_kopf_starts
        self._registry = kopf.OperatorRegistry()
        self._by_path: dict[str, Informer] = {}
        self._relist_at: dict[Informer, float] = {}

    def watch(self, kind: Kind, reconcile: OnChange, *, namespaced: bool = True) -> None:
        scopes = self._scopes if namespaced else [""]
        informers = {scope: Informer(self._kube, kind, scope, reconcile) for scope in scopes}
        self.informers += informers.values()
        self._by_path |= {kind.path(scope): informer for scope, informer in informers.items()}

        # Other kinds of handler add a finalizer or an annotation, and a returned value goes into the status.
        @kopf.on.event(kind.api_version, kind.plural, id=kind.plural, registry=self._registry)
        async def on_event(event: kopf.RawEvent, **_: Any) -> None:
            body = dict(event["object"])
            (informers.get("") or informers[key_of(body)[0]]).observe(event["type"], body)

    def trouble(self, patience: float = 20) -> str | None:
        """Why a watch has long been refused. An outage does not count, since a restart would not help."""
        since = time.monotonic() - patience
        return next((str(it.error) for it in self.informers if it.refused_at and it.refused_at < since), None)

    async def run(self) -> NoReturn:
        @kopf.on.login(registry=self._registry)
        async def login(**_: Any) -> kopf.AiohttpSession:
            return kopf.AiohttpSession(server=self._kube.login.server, aiohttp_session=session)

        while True:
            try:
                for informer in self.informers:
                    await self._relist(informer)
                async with self._kube.new_session(self._track) as session:
                    await self._run_kopf()
            except Exception as error:
                cause = error if isinstance(error, KubeError) else type(error).__name__
                log.info("Watching without kopf for %d s: %s", _RESTART_SECONDS, cause)
            with suppress(TimeoutError):
                await within(asyncio.gather(*(it.run() for it in self.informers)), _RESTART_SECONDS)

    async def _run_kopf(self) -> NoReturn:
        tasks = await kopf.spawn_tasks(
            registry=self._registry,
            settings=_kopf_settings(),
            standalone=True,
            clusterwide="" in self._scopes,
            namespaces=[scope for scope in self._scopes if scope],
        )
        self._after_kopf_starts()  # kopf has replaced our signal handlers.
        try:
            while True:
                for task in (await asyncio.wait(tasks, timeout=1, return_when=asyncio.FIRST_COMPLETED))[0]:
                    raise task.exception() or RuntimeError
                for informer in self.informers:
                    if time.monotonic() > informer.heard_at + 2 * _WATCH_SECONDS:
                        raise KubeError(0, f"The watch of {informer.kind.plural} is silent.")
                    if time.monotonic() > self._relist_at[informer]:
                        await self._relist(informer)
        finally:
            # kopf.run_tasks would cancel every task in the process.
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _relist(self, informer: Informer) -> None:
        self._relist_at[informer] = time.monotonic() + _RESYNC_SECONDS
        await informer.relist()

    async def _track(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """An aiohttp middleware that notes when kopf opens a watch, or lists again after a gap."""
        try:
            response = await send(request)
        except aiohttp.ClientError as error:  # kopf would reconnect without any pause.
            raise KubeError(0, in_words(error)) from error
        if response.status >= 300:
            raise refusal(response.status, await response.read())
        path = request.url.path.removeprefix(URL(self._kube.login.server).path.rstrip("/"))
        if informer := self._by_path.get(path):
            if "watch" in request.url.query:
                informer.watch_opened()
            elif "continue" not in request.url.query:
                self._relist_at[informer] = 0
        return response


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
    settings.process.ultimate_exiting_timeout = None  # kopf would kill the process after it stops.
    settings.posting.enabled = False
    settings.scanning.disabled = True  # Scanning needs the right to read CRDs and namespaces.
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.persistence.finalizer = f"{GROUP}/unused"  # kopf would remove another kopf operator's.
    settings.networking.error_backoffs = ()
    settings.queueing.idle_timeout = 0.2
    settings.watching.chunk_size = 100
    settings.watching.server_timeout = _WATCH_SECONDS
    settings.watching.inactivity_timeout = _WATCH_SECONDS + 10
    return settings
