"""A server's log from its Pods, read with the user's own rights."""

from base64 import b64decode
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from mcpfleet.api.info import Json
from mcpfleet.api.names import GROUP
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import POD, SECRET, Object
from mcpfleet.sdk import errors

_MAX_BYTES = 4 << 20
_NO_PREVIOUS = (
    "The server's container has not been restarted. A stdio server restarts within its container,"
    " so its earlier runs are in the present log."
)


async def pods_of(kube: Kube, namespace: str, name: str) -> list[Object]:
    labels = f"app.kubernetes.io/managed-by=mcpfleet,{GROUP}/service={name}"
    return await kube.list(POD, namespace, labels=labels)


async def read_pods(kube: Kube, pods: list[Object], previous: bool, tail: int, cursor: Json) -> Json:
    """`cursor` has the time of the last line that was read from each Pod."""
    from mcpfleet.fleet.redaction import Redactor  # Every other command would pay for this import.

    redactor = Redactor(await _secret_values(kube, pods))
    names = [pod["metadata"]["name"] for pod in pods]
    cursor, found, note = {name: cursor[name] for name in names if name in cursor}, [], None
    for pod, name in zip(pods, names, strict=True):
        try:
            stamped = await _read(kube, pod, previous, max(tail, 1), cursor.get(name))
        except KubeError as error:
            if error.code not in (400, 404):  # These mean that the container has not started, or is gone.
                raise
            note = _NO_PREVIOUS if previous and "previous terminated" in error.message else error.message
            continue
        if stamped:
            cursor[name] = stamped[-1][0].isoformat()
        prefix = f"[{name}] " if len(pods) > 1 else ""
        found += [(time, prefix + line) for time, line in stamped]
    found.sort(key=lambda it: it[0])
    shown = [line for _, line in found[-tail:]] if tail else []
    lines = redactor.text("\n".join(shown)).split("\n") if shown else []
    source = f"Pod{'s' * (len(pods) > 1)} {', '.join(names)}"
    return {"lines": lines, "source": source, "note": None if lines else note, "cursor": cursor}


async def _read(
    kube: Kube, pod: Object, previous: bool, tail: int, after: str | None
) -> list[tuple[datetime, str]]:
    query = {"container": "server", "timestamps": "true", "previous": str(previous).lower()}
    query |= {"tailLines": str(tail), "limitBytes": str(_MAX_BYTES), "sinceTime": after or ""}
    text = await kube.text(POD.path(pod["metadata"]["namespace"], pod["metadata"]["name"], "log"), query)
    lines = text.split("\n")
    if len(text.encode()) >= _MAX_BYTES:
        del lines[-1]  # It was cut, perhaps within a Secret's value, which could then not be masked.
    since, stamped = datetime.fromisoformat(after) if after else None, []
    for line in lines:
        stamp, _, words = line.partition(" ")
        try:
            time = datetime.fromisoformat(stamp)
        except ValueError:
            continue  # The kubelet's own remarks have no time.
        if since is None or time > since:  # The kubelet rounds sinceTime down to a second.
            stamped.append((time, words.removesuffix("\r")))
    return stamped


async def _secret_values(kube: Kube, pods: list[Object]) -> list[str]:
    """A server can print a Secret in any encoding, so its log is only for those who may read its Secrets."""
    namespace, values = pods[0]["metadata"]["namespace"], []
    used = {reference for pod in pods for reference in _secret_references(pod["spec"])}
    for name in sorted({name for name, _ in used}):
        try:
            secret = await kube.find(SECRET, namespace, name) or {}
        except KubeError as error:
            if error.code != 403:
                raise
            raise errors.ForbiddenError(
                f"The server's log may hold values of the Secret {name}, which you may not read."
                f" It takes the RBAC grant get on that Secret in the namespace {namespace}."
            ) from None
        for key, encoded in (secret.get("data") or {}).items():
            if used & {(name, key), (name, None)}:
                values.append(b64decode(encoded).decode(errors="replace"))
    return values


def _secret_references(node: Any) -> Iterator[tuple[str, str | None]]:
    """Each Secret's name in a Pod's spec, with the key if only one is used."""
    if isinstance(node, list):
        for item in node:
            yield from _secret_references(item)
    elif isinstance(node, dict):
        for field, item in node.items():
            if field in ("secretKeyRef", "secretRef", "secret") and isinstance(item, dict):
                if name := item.get("secretName") or item.get("name"):
                    yield name, item.get("key")
            else:
                yield from _secret_references(item)
