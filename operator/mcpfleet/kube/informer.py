"""The list-and-watch loop, which follows one kind of object through outages and expired watches."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import NoReturn, Unpack

from mcpfleet.kube.client import Kube, ListOptions
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import Kind, Object, key_of, version_of
from mcpfleet.runtime.backoff import backoff
from mcpfleet.runtime.work_queue import Key

log = logging.getLogger(__name__)

OnChange = Callable[[Key, Object | None], None]
"""Gets each new version of an object, or None when it is deleted. It must not block."""

_WATCH_SECONDS = 60  # A short watch soon replaces a connection that has died silently.
_OBJECTS_PER_TURN = 25


class Informer:
    """Reports every change, including a deletion during a gap in the watch. It keeps only versions."""

    def __init__(
        self, kube: Kube, kind: Kind, namespace: str, changed: OnChange, **options: Unpack[ListOptions]
    ) -> None:
        self.kind = kind
        self.namespace = namespace
        self.has_synced = asyncio.Event()
        self.heard_at = time.monotonic()
        """When the API server last showed that we are up to date."""
        self.error: KubeError | None = None
        """Why the watch is not working."""
        self.refused_at: float | None = None
        """Since when the API server has answered, but refused the watch."""
        self._kube = kube
        self._changed = changed
        self._options = options
        self._versions: dict[Key, int] = {}
        self._seen_while_listing: dict[Key, int] | None = None

    async def run(self) -> NoReturn:
        since, failures = "", 0
        while True:
            try:
                since = since or await self.relist()
                async for event, item in self._kube.watch(
                    self.kind,
                    self.namespace,
                    since=since,
                    seconds=_WATCH_SECONDS,
                    opened=self.watch_opened,
                    **self._options,
                ):
                    since, failures = item["metadata"]["resourceVersion"], 0
                    self.observe(event, item)
                failures = 0
            except KubeError as error:
                since = "" if error.code else since  # After a refusal, only a new list is reliable.
                if error.code != 410:
                    failures += 1
                    self._failed(error)
            await asyncio.sleep(backoff(failures, 3) if failures else 0.1)

    async def relist(self) -> str:
        """Reports what differs from a full list, and returns the version to watch from."""
        missing = set(self._versions)
        seen: dict[Key, int] = {}
        self._seen_while_listing = seen
        try:
            async for page in self._kube.pages(self.kind, self.namespace, **self._options):
                for number, item in enumerate(page["items"], 1):
                    missing.discard(key := key_of(item))
                    if seen.get(key, 0) <= version_of(page):
                        self._deliver(key, item)
                    if number % _OBJECTS_PER_TURN == 0:
                        await asyncio.sleep(0)
        finally:
            self._seen_while_listing = None
        for key in missing:
            if seen.get(key, 0) <= version_of(page):
                self._deliver(key, None)
        self.heard_at = time.monotonic()
        self.has_synced.set()
        return str(version_of(page))

    def observe(self, event: str | None, item: Object) -> None:
        """Takes a watch event. One that a list has overtaken is ignored."""
        self.heard_at = time.monotonic()
        if event != "BOOKMARK" and version_of(item) >= self._versions.get(key := key_of(item), 0):
            if self._seen_while_listing is not None:
                self._seen_while_listing[key] = version_of(item)
            self._deliver(key, None if event == "DELETED" else item)

    def watch_opened(self) -> None:
        if self.error:
            log.info("Watching %s again.", self.kind.plural)
        self.heard_at, self.error, self.refused_at = time.monotonic(), None, None

    def _failed(self, error: KubeError) -> None:
        if error.code == 404:
            error = KubeError(404, f"The {self.kind.kind} CRD is missing: run `kubectl apply -f crds`.")
        if not self.error or self.error.code != error.code:
            log.warning("Cannot watch %s, and will keep trying: %s", self.kind.plural, error)
        outage = error.transient and error.code != 401
        self.error, self.refused_at = error, None if outage else self.refused_at or time.monotonic()

    def _deliver(self, key: Key, item: Object | None) -> None:
        if item is None:
            self._versions.pop(key, None)
        elif self._versions.get(key) == version_of(item):
            return
        else:
            self._versions[key] = version_of(item)
        try:
            self._changed(key, item)
        except Exception:  # One bad object must not end the watch for the others.
            log.exception("Could not handle %s %s/%s", self.kind.kind, *key)
