"""The Secrets that hold services' credentials.

A value in a Secret that the service owns is replaced by way of a new Secret. The spec then changes with it,
so a refused edit leaves the old value working, and a status that has seen the new generation has also seen
the new value. A value in anyone else's Secret is replaced where it is, since manifests name that Secret.
"""

import base64
import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from mcpfleet.api import names
from mcpfleet.api.info import Json
from mcpfleet.kube.client import FIELD_MANAGER, Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import MCP_SERVICE, SECRET, Object
from mcpfleet.sdk import errors


def references(spec: Json) -> dict[str, Json]:
    """The secretKeyRef of each variable that has one."""
    sources = {entry["name"]: entry.get("valueFrom", {}) for entry in spec.get("env", [])}
    return {name: source["secretKeyRef"] for name, source in sources.items() if "secretKeyRef" in source}


def secrets_read_by(spec: Json) -> set[str]:
    """The names of the Secrets that a spec refers to anywhere, its Pod template included."""
    return set(_secret_names({key: value for key, value in spec.items() if key not in ("metadata", "tools")}))


def _secret_names(node: Any, key: str = "") -> Iterator[str]:
    if isinstance(node, dict):
        if key in ("secretKeyRef", "secretRef", "secret", "imagePullSecrets") and "name" in node:
            yield str(node["name"])
        for child_key, child in node.items():
            yield from _secret_names(child, child_key)
    elif isinstance(node, list):
        for child in node:
            yield from _secret_names(child, key)
    elif key in ("secretName", "clientCertSecretName"):
        yield str(node)


def pointed_at(spec: Json, targets: Mapping[str, Json]) -> Json:
    """The spec with these variables read from these keys. New ones go first: later values may use them."""
    if not targets:
        return spec
    entries = {name: {"name": name, "valueFrom": {"secretKeyRef": ref}} for name, ref in targets.items()}
    env = [entries.pop(entry["name"], entry) for entry in spec.get("env", [])]
    return spec | {"env": [*entries.values(), *env]}


def is_owned(secret: Object, service: Object) -> bool:
    return service["metadata"]["uid"] in [owner["uid"] for owner in _owners(secret)]


def holds(secret: Object, key: str, value: str) -> bool:
    return bool(secret.get("data", {}).get(key) == _encoded(value))


class Secrets:
    """The Secrets of one namespace."""

    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube = kube
        self._namespace = namespace

    async def read(self, secret_names: Collection[str]) -> dict[str, Object]:
        """Those that exist and that the user may read."""
        found = {}
        for name in sorted(secret_names):
            try:
                found[name] = await self._kube.get(SECRET, self._namespace, name)
            except KubeError as error:
                if error.transient:
                    raise
        return found

    async def create(
        self, service: str, owner: Object | None, values: Mapping[str, str], dry_run: bool
    ) -> dict[str, Json]:
        """Creates one Secret, and gives the reference to each variable's value in it."""
        keys = {
            name: name if re.fullmatch(r"\w+", name, re.ASCII) else names.to_label(name) for name in values
        }
        data = {keys[name]: _encoded(value) for name, value in values.items()}
        labels = {"app.kubernetes.io/managed-by": "mcpfleet-sdk"}
        for number in itertools.count(1):
            # A new service's Secret gets the first free name, so that a dry run shows the real one.
            metadata: Json = {"name": f"{service}-credentials-{number}".removesuffix("-1")}
            if owner:
                metadata = {
                    "generateName": f"{service}-credentials-",
                    "ownerReferences": [_reference_to(owner)],
                }
            secret = {"metadata": metadata | {"labels": labels}, "data": data}
            try:
                created = await self._kube.create(SECRET, self._namespace, secret, dry_run=dry_run)
                break
            except KubeError as error:
                if error.reason != "AlreadyExists":
                    raise
        return {name: {"name": created["metadata"]["name"], "key": key} for name, key in keys.items()}

    async def overwrite(self, ref: Json, value: str, dry_run: bool) -> None:
        """Replaces one key of a Secret, and leaves the others."""
        await self._kube.request(
            "PATCH",
            SECRET.path(self._namespace, ref["name"]),
            {"data": {ref["key"]: _encoded(value)}},
            query={"fieldManager": FIELD_MANAGER, "dryRun": "All" if dry_run else ""},
            content_type="application/merge-patch+json",
        )

    async def set_owners(self, name: str, owners: list[Json]) -> None:
        patch = {"metadata": {"ownerReferences": owners}}
        await self._kube.patch(SECRET, self._namespace, name, patch, metadata_only=True)

    async def adopt(self, name: str, service: Object) -> None:
        await self.set_owners(name, [_reference_to(service)])

    async def readers(self, service: Object) -> dict[str, list[Object]]:
        """For each Secret of `service`, the other services that refer to it."""
        readers: dict[str, list[Object]] = {name: [] for name in secrets_read_by(service["spec"])}
        for other in await self._kube.list(MCP_SERVICE, self._namespace) if readers else []:
            if other["metadata"]["uid"] != service["metadata"]["uid"]:
                for name in secrets_read_by(other["spec"]) & readers.keys():
                    readers[name].append(other)
        return readers

    async def release(self, service: Object, secret_names: Collection[str]) -> list[Object]:
        """Gives up those of these Secrets that `service` owns, and returns the ones that nobody needs.

        A Secret that other services refer to passes to them, or garbage collection would take it.
        """
        owned = [secret for secret in (await self.read(secret_names)).values() if is_owned(secret, service)]
        readers = await self.readers(service) if owned else {}
        unused = []
        for secret in owned:
            name = secret["metadata"]["name"]
            heirs = {owner["uid"]: owner for owner in [*map(_reference_to, readers[name]), *_owners(secret)]}
            del heirs[service["metadata"]["uid"]]
            if heirs:
                await self.set_owners(name, list(heirs.values()))
            else:
                unused.append(secret)
        return unused

    async def delete(self, secrets: Collection[Object]) -> None:
        """What the user may not delete goes with its service, by garbage collection."""
        for metadata in (secret["metadata"] for secret in secrets):
            with suppress(KubeError):
                same = {"uid": metadata["uid"]}
                await self._kube.delete(SECRET, self._namespace, metadata["name"], preconditions=same)


def require_writable(secret: Object) -> None:
    """A controller, such as External Secrets, would put the old value back."""
    for owner in _owners(secret):
        if owner.get("controller"):
            raise errors.InvalidError(
                f"The Secret {secret['metadata']['name']} is written by the {owner['kind']} {owner['name']}."
                " Change the value there."
            )


def _owners(secret: Object) -> list[Json]:
    owners: list[Json] = secret["metadata"].get("ownerReferences", [])
    return owners


def _reference_to(service: Object) -> Json:
    return names.reference_to(service["metadata"]["name"], service["metadata"]["uid"])


def _encoded(value: str) -> str:
    return base64.b64encode(value.encode()).decode()
