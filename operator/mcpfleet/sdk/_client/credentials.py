"""Credentials live in Secrets that their service owns.

New values get a new Secret. The spec then changes with them, so a refused edit leaves the old ones
working, and a status that has seen the new generation has also seen the new credentials.
"""

import base64
import re
from collections.abc import Mapping
from contextlib import suppress

from mcpfleet.api import names
from mcpfleet.api.info import Json
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import SECRET, Object, key_of


def references(spec: Json) -> dict[str, Json]:
    """The secretKeyRef of each variable that has one."""
    sources = {entry["name"]: entry.get("valueFrom", {}) for entry in spec.get("env", [])}
    return {name: source["secretKeyRef"] for name, source in sources.items() if "secretKeyRef" in source}


def pointed_at(spec: Json, targets: Mapping[str, Json]) -> Json:
    """The spec with these variables read from these keys. New ones go first: later values may use them."""
    if not targets:
        return spec
    entries = {name: {"name": name, "valueFrom": {"secretKeyRef": ref}} for name, ref in targets.items()}
    env = [entries.pop(entry["name"], entry) for entry in spec.get("env", [])]
    return spec | {"env": [*entries.values(), *env]}


async def unchanged(kube: Kube, service: Object, credentials: Mapping[str, str]) -> dict[str, Json]:
    """References that already hold these values, so that adding the same service again changes nothing."""
    wanted = {name: ref for name, ref in references(service["spec"]).items() if name in credentials}
    secrets = await _owned(kube, service, {ref["name"] for ref in wanted.values()})
    return {
        name: ref
        for name, ref in wanted.items()
        if secrets.get(ref["name"], {}).get("data", {}).get(ref["key"]) == _encoded(credentials[name])
    }


async def store(
    kube: Kube, namespace: str, service: str, credentials: Mapping[str, str], dry_run: bool
) -> dict[str, Json]:
    """Creates one Secret, and gives the reference to each value in it."""
    keys = {
        name: name if re.fullmatch(r"\w+", name, re.ASCII) else names.to_label(name) for name in credentials
    }
    secret = {
        "metadata": {
            "generateName": f"{service}-",
            "labels": {"app.kubernetes.io/managed-by": "mcpfleet-sdk"},
        },
        "data": {keys[name]: _encoded(value) for name, value in credentials.items()},
    }
    created = await kube.create(SECRET, namespace, secret, dry_run=dry_run)
    return {name: {"name": created["metadata"]["name"], "key": key} for name, key in keys.items()}


async def adopt(kube: Kube, service: Object, secret: str) -> None:
    namespace, name = key_of(service)
    owner = names.reference_to(name, service["metadata"]["uid"])
    await kube.patch(
        SECRET, namespace, secret, {"metadata": {"ownerReferences": [owner]}}, metadata_only=True
    )


async def discard_unused(kube: Kube, service: Object, new_spec: Json) -> None:
    """Whatever the user may not delete goes with the service, by garbage collection."""
    before, after = (
        {ref["name"] for ref in references(spec).values()} for spec in (service["spec"], new_spec)
    )
    for name in await _owned(kube, service, before - after):
        with suppress(KubeError):
            await kube.delete(SECRET, service["metadata"]["namespace"], name)


async def _owned(kube: Kube, service: Object, secret_names: set[str]) -> dict[str, Object]:
    owned = {}
    for name in secret_names:
        with suppress(KubeError):
            secret = await kube.get(SECRET, service["metadata"]["namespace"], name)
            owners = [owner["uid"] for owner in secret["metadata"].get("ownerReferences", [])]
            if owners == [service["metadata"]["uid"]]:
                owned[name] = secret
    return owned


def _encoded(value: str) -> str:
    return base64.b64encode(value.encode()).decode()
