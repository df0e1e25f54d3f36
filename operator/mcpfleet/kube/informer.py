"""Following a kind for ever, through outages and expired watches."""

import asyncio
import logging
import random
import time
from collections.abc import Callable

from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import Kind, Object, key_of

log = logging.getLogger(__name__)

Key = tuple[str, str]
_WATCH_SECONDS = 60  # Short, so that a connection that died in silence is soon replaced.


class Informer:
    """Calls `changed(key, object)` once per new version, with None for a deletion, even one in a watch gap.

    It keeps only each object's version. `changed` must not block.
    """

    def __init__(
        self,
        kube: Kube,
        kind: Kind,
        namespace: str,
        changed: Callable[[Key, Object | None], None],
        *,
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
    ) -> None:
        self.kind = kind
        self.has_synced = asyncio.Event()
        """Set once the first listing has been delivered."""
        self.heard_at = time.monotonic()
        """When the API server last showed that we are up to date."""
        self._kube = kube
        self._namespace = namespace
        self._changed = changed
        self._labels = labels
        self._fields = fields
        self._metadata_only = metadata_only
        self._versions: dict[Key, str] = {}
        self._since = ""

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                if not self._since:
                    await self._list()
                await self._watch()
                failures = 0
            except KubeError as error:
                # No answer leaves our place in the stream good; after a refusal only a new listing is sure.
                if error.code:
                    self._since = ""
                if error.code != 410 and not failures:
                    log.warning("Cannot watch %s, and will keep trying: %s", self.kind.plural, error)
                failures += 1
            await asyncio.sleep(min(3, 0.1 * 2 ** min(failures, 5)) * random.uniform(0.5, 1))

    async def _list(self) -> None:
        gone = set(self._versions)
        async for page in self._kube.pages(
            self.kind,
            self._namespace,
            labels=self._labels,
            fields=self._fields,
            metadata_only=self._metadata_only,
        ):
            for item in page["items"]:
                gone.discard(key_of(item))
                self._deliver(key_of(item), item)
        for key in gone:
            self._deliver(key, None)
        self._since = page["metadata"]["resourceVersion"]
        self.heard_at = time.monotonic()
        self.has_synced.set()

    async def _watch(self) -> None:
        async for event, item in self._kube.watch(
            self.kind,
            self._namespace,
            since=self._since,
            labels=self._labels,
            fields=self._fields,
            metadata_only=self._metadata_only,
            seconds=_WATCH_SECONDS,
        ):
            self._since = item["metadata"]["resourceVersion"]
            self.heard_at = time.monotonic()
            if event != "BOOKMARK":
                self._deliver(key_of(item), None if event == "DELETED" else item)
        self.heard_at = time.monotonic()

    def _deliver(self, key: Key, item: Object | None) -> None:
        if item is None:
            self._versions.pop(key, None)
        elif self._versions.get(key) == item["metadata"]["resourceVersion"]:
            return
        else:
            self._versions[key] = item["metadata"]["resourceVersion"]
        try:
            self._changed(key, item)
        except Exception:  # One odd object must not end the watch for the others.
            log.exception("Could not handle %s %s/%s", self.kind.kind, *key)
