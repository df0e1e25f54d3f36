"""Creating a service or replacing its spec, together with its Secrets and its namespace."""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from mcpfleet.api import names
from mcpfleet.api.info import Json, pins_of
from mcpfleet.api.redact import redacted
from mcpfleet.kube.client import FIELD_MANAGER, Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import MCP_SERVICE, NAMESPACE, SECRET, Object
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.credentials import (
    Secrets,
    holds,
    is_owned,
    pointed_at,
    references,
    require_writable,
    secrets_read_by,
)

log = logging.getLogger(__name__)

WRITE_ATTEMPTS = 10
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_INVALID = (400, 413, 422)


@dataclass(frozen=True)
class SaveRequest:
    metadata: Json
    spec: Json
    credentials: Mapping[str, str] = field(repr=False)
    """Values for Secrets, by variable. In an edit, one whose reference is unchanged rotates that key."""
    create_only: bool
    generation: int | None
    """Makes it an edit of this generation."""
    dry_run: bool

    def check(self, old: Object | None) -> None:
        name = self.metadata["name"]
        if self.spec.get("serviceRef") == {"namespace": self.metadata["namespace"], "name": name}:
            fault = "A service cannot borrow itself. Choose another one."
            raise errors.InvalidError(fault, {"spec.serviceRef.name": fault})
        if old and self.create_only:
            raise errors.ConflictError(f"There is already a service named {name!r}.")
        if self.generation is not None and self.generation != (old and old["metadata"]["generation"]):
            raise errors.ConflictError(
                f"Someone else has {'changed' if old else 'deleted'} {name!r} meanwhile."
            )


async def save(kube: Kube, request: SaveRequest) -> Object:
    """The saved service. Its key `warnings` lists what the user should know about its Secrets."""
    try:
        return await _save(kube, request)
    except KubeError as error:
        if not _lacks_namespace(error):
            raise
    await _create_namespace(kube, request.metadata, dry_run=True)
    rehearsed = await _rehearse(kube, request)
    if request.dry_run:
        return rehearsed
    await _create_namespace(kube, request.metadata, dry_run=False)
    return await _save(kube, request)


def with_pins_of(service: Object, spec: Json) -> Json:
    """`spec`, with the service's pins unless it has its own."""
    pins = pins_of(service["spec"])
    return spec if pins is None else spec | {"tools": {"pins": pins} | (spec.get("tools") or {})}


def _lacks_namespace(error: KubeError) -> bool:
    return bool(error.code == 404 and error.status.get("details", {}).get("kind") == NAMESPACE.plural)


async def _rehearse(kube: Kube, request: SaveRequest) -> Object:
    """Raises what the save would, before its namespace is created, so that a refusal leaves nothing."""
    trial = replace(request, dry_run=True)
    try:  # Rights are checked even in a namespace that is not there.
        await _write(kube, replace(trial, credentials={}), None)
    except KubeError as error:
        if not _lacks_namespace(error) and error.code != 409:
            raise
    try:  # A spec is not, but the checks are the same in every namespace.
        return await _write(kube, replace(trial, metadata=trial.metadata | {"namespace": "default"}), None)
    except KubeError as error:
        if error.code in _INVALID:
            raise
    return MCP_SERVICE.typed({"metadata": request.metadata, "spec": request.spec, "warnings": []})


async def _create_namespace(kube: Kube, service: Json, dry_run: bool) -> None:
    name = service["namespace"]
    annotations = {key: value for key, value in service["annotations"].items() if key == names.ORIGINAL_AGENT}
    try:
        await kube.create(
            NAMESPACE, "", {"metadata": {"name": name, "annotations": annotations}}, dry_run=dry_run
        )
    except KubeError as error:
        if error.code == 403:
            raise errors.ForbiddenError(
                f"The namespace {name} does not exist, and you may not create namespaces."
                f" Ask for: kubectl create namespace {name}"
            ) from None
        if error.code != 409:
            raise


async def _save(kube: Kube, request: SaveRequest) -> Object:
    for _ in range(WRITE_ATTEMPTS):
        old = await kube.find(MCP_SERVICE, request.metadata["namespace"], request.metadata["name"])
        request.check(old)
        spec = with_pins_of(old, request.spec) if old and request.generation is None else request.spec
        try:
            return await _write(kube, replace(request, spec=spec), old)
        except KubeError as error:
            if error.code != 409:  # A conflict is often just the operator writing status.
                raise
    raise errors.ConflictError(f"{request.metadata['name']!r} keeps changing. Try again.")


@dataclass
class _Placement:
    """Where each credential goes."""

    kept: dict[str, Json] = field(default_factory=dict)
    """The references of variables whose value is already there, or is rotated there."""
    rotated: list[tuple[Json, str]] = field(default_factory=list)
    new: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


async def _place(secrets: Secrets, request: SaveRequest, old: Object | None) -> _Placement:
    before, after = references(old["spec"]) if old else {}, references(request.spec)
    found = await secrets.read({before[name]["name"] for name in before.keys() & request.credentials.keys()})
    placement, is_edit = _Placement(), request.generation is not None
    for variable, value in request.credentials.items():
        ref = before.get(variable)
        secret = ref and found.get(ref["name"])
        if ref and secret and holds(secret, ref["key"], value):
            placement.kept[variable] = ref
        elif not (ref and old) or (secret and is_owned(secret, old)):
            placement.new[variable] = value
        elif is_edit and after.get(variable) == ref and await _can_rotate(secrets, old, ref, value):
            if secret:
                require_writable(secret)
            placement.kept[variable] = ref
            placement.rotated.append((ref, value))
        else:
            placement.new[variable] = value
            if secret or is_edit:
                placement.warnings.append(f"{variable} no longer comes from the Secret {ref['name']}.")
    return placement


async def _can_rotate(secrets: Secrets, service: Object, ref: Json, value: str) -> bool:
    """False if the value needs a new Secret. Raises if it belongs in this one, and cannot be put there."""
    try:
        await secrets.overwrite(ref, value, dry_run=True)
    except KubeError as error:
        # A user who may only create Secrets could not tie this one to the service, and needs a new one.
        made_for_it = ref["name"].startswith(f"{service['metadata']['name']}-credentials")
        if error.code == 404 or (error.code == 403 and made_for_it):
            return False
        raise
    return True


async def _write(kube: Kube, request: SaveRequest, old: Object | None) -> Object:
    namespace, name, dry_run = request.metadata["namespace"], request.metadata["name"], request.dry_run
    secrets = Secrets(kube, namespace)
    placement = await _place(secrets, request, old)
    stored = await secrets.create(name, old, placement.new, dry_run) if placement.new else {}
    new_secret = next((ref["name"] for ref in stored.values() if not dry_run), None)
    spec = pointed_at(request.spec, placement.kept | stored)
    metadata = _metadata_for(old, spec) if old else request.metadata
    body = MCP_SERVICE.typed((old or {}) | {"metadata": metadata, "spec": spec})
    query = {"fieldManager": FIELD_MANAGER, "fieldValidation": "Strict", "dryRun": "All" if dry_run else ""}
    path = MCP_SERVICE.path(namespace, name if old else "")
    try:
        saved = await kube.request("PUT" if old else "POST", path, body, query=query)
    except KubeError as error:
        # With no answer the write may have landed, and the service would need its Secret.
        if new_secret and not error.transient:
            with suppress(KubeError):
                await kube.delete(SECRET, namespace, new_secret)
        raise
    if not dry_run:
        await _rotate(secrets, name, placement)
        if old:
            await _discard_unused(secrets, old, spec)
        elif new_secret:
            try:
                await secrets.adopt(new_secret, saved)
            except KubeError:
                placement.warnings.append(
                    f"The Secret {new_secret} could not be tied to the service, so it will outlive it."
                )
        for warning in placement.warnings:
            log.warning("%s: %s", name, warning)
    return saved | {"warnings": placement.warnings}


async def _rotate(secrets: Secrets, name: str, placement: _Placement) -> None:
    for ref, value in placement.rotated:
        try:
            await secrets.overwrite(ref, value, dry_run=False)
        except KubeError as error:
            raise errors.UnavailableError(
                f"{name} was saved, but the Secret {ref['name']} may still hold the old value: {error}"
            ) from None


async def _discard_unused(secrets: Secrets, old: Object, spec: Json) -> None:
    """The service is saved by now, so a Secret that cannot be released just stays until it is deleted."""
    dropped = {ref["name"] for ref in references(old["spec"]).values()} - secrets_read_by(spec)
    with suppress(KubeError):
        await secrets.delete(await secrets.release(old, dropped))


def _metadata_for(old: Object, spec: Json) -> Json:
    """The stored metadata, without annotations' copies of what the new spec no longer has."""
    annotations = dict(old["metadata"].get("annotations", {}))
    if pins_of(spec) is None:
        annotations.pop(names.APPROVED_TOOLS, None)
    # `kubectl apply` needs only the keys of its copy, so the values that were replaced can be masked.
    with suppress(KeyError, ValueError, TypeError, AttributeError):
        applied = json.loads(annotations[_LAST_APPLIED])
        masked = redacted(applied)["spec"]
        if stale := {key: masked[key] for key, value in applied["spec"].items() if value != spec.get(key)}:
            applied["spec"] |= stale
            annotations[_LAST_APPLIED] = json.dumps(applied, separators=(",", ":"))
    metadata: Json = old["metadata"] | {"annotations": annotations}
    return metadata
