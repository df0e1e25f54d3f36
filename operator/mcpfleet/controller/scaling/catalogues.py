"""The catalogues of servers that are scaled to zero, each in a ConfigMap in the operator's namespace.

A server can put a credential into its catalogue. So it is encrypted, with a key that is derived from the
installation's key, the spec and the values that the server was given. After any of them changes, it cannot be
read, and so cannot be served as current.
"""

import asyncio
import hmac
import json
import zlib
from base64 import b64decode, b64encode
from typing import Any

import msgspec

from mcpfleet.api import names
from mcpfleet.api.names import TransportType
from mcpfleet.controller.scaling.activations import belonging_to
from mcpfleet.fleet.backends.base import Snapshot
from mcpfleet.fleet.desired import Desired, Key, StoredCatalogue
from mcpfleet.gateway.seal import Seal
from mcpfleet.kube.client import Kube
from mcpfleet.kube.kinds import CONFIG_MAP, Object
from mcpfleet.kube.leases import Installation
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.catalogue import Catalogue
from mcpfleet.upstream.entries import KINDS, Entry, ListKind, Unusable
from mcpfleet.upstream.server_info import ServerInfo

MAX_STORED_BYTES = 1_000_000
"""After compression. A ConfigMap holds 1 MiB."""
_ENTRIES_PER_TURN = 50
_REQUESTS_AT_ONCE = 8
_FIELD = "catalogue"
_LABEL = f"{names.GROUP}/catalogues-of"
_NOT_SEEN_BY_THE_SERVER = {
    *("display_name", "description", "metadata", "access", "limits", "tools"),
    *("scale_to_zero_after", "replicas", "suspend", "keep_alive", "reconnect"),
}


class _CatalogueRecord(msgspec.Struct):
    server_info: ServerInfo
    transport_type: TransportType
    lists: dict[str, list[bytes]]
    """Each entry as the server sent it, by the list's method."""


def fingerprint_of(desired: Desired, inputs: str, settings: Any) -> str:
    """Changes with everything that could change what the server offers, or whether it starts."""
    spec = desired.spec.model_dump(mode="json", exclude=_NOT_SEEN_BY_THE_SERVER, exclude_defaults=True)
    asked = desired.restarted_at, desired.refreshed_at, desired.spec.tools.declared is None
    facts = json.dumps([desired.uid, spec, inputs, settings, *asked], sort_keys=True)
    return hmac.digest(b"catalogue", facts.encode(), "sha256").hex()


class StoredCatalogues:
    """Methods raise `KubeError`."""

    def __init__(self, kube: Kube, installation: Installation, key: bytes) -> None:
        self._kube = kube
        self._installation = installation
        self._key = key
        self._requests = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    async def load(self, uid: str, fingerprint: str) -> StoredCatalogue | None:
        """None unless one was stored with this fingerprint."""
        if (packed := await self._read(uid, fingerprint)) is None:
            return None
        try:
            record = msgspec.msgpack.decode(
                await asyncio.to_thread(zlib.decompress, packed), type=_CatalogueRecord
            )
            lists = {kind: await _entries(kind, record.lists.get(kind.method, [])) for kind in KINDS}
        except (msgspec.DecodeError, Unusable):  # Another version of the operator has stored it.
            return None
        catalogue = Catalogue({kind: entries for kind, entries in lists.items() if entries})
        return StoredCatalogue(catalogue, record.server_info, record.transport_type)

    async def save(self, key: Key, uid: str, fingerprint: str, snapshot: Snapshot) -> None:
        """Writes only if something else is stored. Raises `Failure` if it is too large."""
        assert snapshot.catalogue and snapshot.server_info and snapshot.transport_type
        lists = {kind.method: [it.source for it in snapshot.catalogue.of(kind).values()] for kind in KINDS}
        record = _CatalogueRecord(snapshot.server_info, snapshot.transport_type, lists)
        packed = await asyncio.to_thread(zlib.compress, msgspec.msgpack.encode(record))
        if len(packed) > MAX_STORED_BYTES:
            raise Failure(
                "CatalogueTooLarge",
                f"It takes {len(packed):,} bytes when compressed, and the limit is {MAX_STORED_BYTES:,}.",
            )
        if packed == await self._read(uid, fingerprint):
            return
        metadata = {
            "namespace": self._installation.namespace,
            "name": self._name(uid),
            "labels": {_LABEL: self._installation.name},
            "annotations": belonging_to(key, uid),
        }
        sealed = b64encode(self._seal(fingerprint).encrypt(packed, _FIELD)).decode()
        async with self._requests:
            await self._kube.apply(CONFIG_MAP, {"metadata": metadata, "binaryData": {_FIELD: sealed}})

    async def all(self) -> list[Object]:
        """Their metadata."""
        labels = f"{_LABEL}={self._installation.name}"
        return await self._kube.list(
            CONFIG_MAP, self._installation.namespace, labels=labels, metadata_only=True
        )

    async def _read(self, uid: str, fingerprint: str) -> bytes | None:
        async with self._requests:
            found = await self._kube.find(CONFIG_MAP, self._installation.namespace, self._name(uid))
        sealed = b64decode((found or {}).get("binaryData", {}).get(_FIELD, ""))
        try:
            return self._seal(fingerprint).decrypt(sealed, _FIELD)
        except ValueError:
            return None

    def _seal(self, fingerprint: str) -> Seal:
        return Seal(hmac.digest(self._key, f"catalogue {fingerprint}".encode(), "sha256"))

    def _name(self, uid: str) -> str:
        return f"{self._installation.name}-catalogue-{uid}"


async def _entries(kind: ListKind, sources: list[bytes]) -> dict[str, Entry]:
    entries = {}
    for number, source in enumerate(sources, 1):
        entry = kind.entry(source)
        entries[entry.key] = entry
        if number % _ENTRIES_PER_TURN == 0:
            await asyncio.sleep(0)
    return entries
