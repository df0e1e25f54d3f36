"""Making the cluster hold what a workload needs, without touching what is someone else's."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from pydantic import ValidationError

from mcpfleet.controller.workloads.manifests import (
    IMAGE_CONFIG,
    KINDS,
    keeping_its_pod,
    manifests,
    only_the_operator_changed,
    owner_of,
)
from mcpfleet.controller.workloads.observed import Observed
from mcpfleet.controller.workloads.pod import Build
from mcpfleet.controller.workloads.registry import ImageConfig, read_config
from mcpfleet.controller.workloads.workload import Workload, objects_at
from mcpfleet.fleet.desired import Key
from mcpfleet.kube import kinds
from mcpfleet.kube.client import FIELD_MANAGER, Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import Kind, Object
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.runtime.failure import Failure

_MAX_PULL_SECRETS = 8
_PARALLEL_WRITES = 8


class WorkloadWriter:
    """Methods raise `Failure` for what the tenant must fix, and `KubeError` for what may pass."""

    def __init__(
        self, kube: Kube, policy: AddressPolicy, observed: Observed, leading: Callable[[], bool]
    ) -> None:
        self._kube = kube
        self._policy = policy
        self._observed = observed
        self._leading = leading
        self._slots = asyncio.Semaphore(_PARALLEL_WRITES)
        self._applied: dict[tuple[Kind, Key], tuple[Object, object]] = {}

    async def run(self, workload: Workload, build: Build) -> None:
        deployment = self._ours(kinds.DEPLOYMENT, workload)
        annotations = deployment["metadata"].get("annotations", {}) if deployment else {}
        if workload.bridged and not workload.spec.command:
            config = await self._image_config(workload, build, annotations.get(IMAGE_CONFIG, ""))
            build = replace(build, image_config=config)
        bodies = manifests(workload, build)
        if deployment and only_the_operator_changed(bodies[kinds.DEPLOYMENT], deployment):
            # Upgrading the operator must not restart servers: the new template waits for their next Pod.
            stored = await self._kube.get(kinds.DEPLOYMENT, workload.namespace, workload.object_name)
            bodies[kinds.DEPLOYMENT] = keeping_its_pod(bodies[kinds.DEPLOYMENT], stored)
        stale = [kind for kind in KINDS if not self._is_applied(kind, workload, bodies[kind])]
        async with self._slots:
            # All are checked first, so that a clash leaves nothing half made.
            found = {kind: await self._claimable(kind, workload) for kind in stale}
            for kind in stale:
                await self._apply(kind, workload, bodies[kind], found[kind])

    async def scale_to_zero(self, workload: Workload) -> None:
        """Needs nothing from the spec, so that a service whose config is broken can be stopped too."""
        if (deployment := self._ours(kinds.DEPLOYMENT, workload)) and deployment["replicas"]:
            patch = {"metadata": {"uid": deployment["metadata"]["uid"]}, "spec": {"replicas": 0}}
            async with self._slots:
                if self._leading():
                    await self._kube.patch(kinds.DEPLOYMENT, workload.namespace, workload.object_name, patch)

    async def delete(self, key: Key) -> None:
        for kind in reversed(KINDS):
            for name, body in list(self._observed.of(kind, key).items()):
                # The version guards against a view from before `kubectl delete --cascade=orphan`.
                unchanged = {field: body["metadata"][field] for field in ("uid", "resourceVersion")}
                async with self._slots:
                    if owner_of(body).get("name") == key[1] and self._leading():
                        await self._kube.delete(kind, key[0], name, preconditions=unchanged)

    def forget(self, key: Key) -> None:
        for kind in KINDS:
            self._applied.pop((kind, key), None)

    def _ours(self, kind: Kind, workload: Workload) -> Object | None:
        body = self._observed.of(kind, workload.key).get(workload.object_name)
        return body if body and owner_of(body).get("uid") == workload.uid else None

    def _is_applied(self, kind: Kind, workload: Workload, body: Object) -> bool:
        seen = self._ours(kind, workload)
        return seen is not None and self._applied.get((kind, workload.key)) == (body, _version(seen))

    async def _claimable(self, kind: Kind, workload: Workload) -> Object | None:
        found = await self._kube.find(kind, workload.namespace, workload.object_name, metadata_only=True)
        if found is None or owner_of(found).get("uid") == workload.uid:
            return found
        if owner_of(found).get("name") == workload.name:
            raise KubeError(409, f"The {kind.kind} of a deleted McpService of this name is not gone yet.")
        raise Failure(
            "NameTaken",
            f"A {kind.kind} named {workload.object_name} exists and does not belong to this McpService."
            " Delete it, or rename the McpService.",
        )

    async def _apply(self, kind: Kind, workload: Workload, body: Object, found: Object | None) -> None:
        if not self._leading():
            return
        # Either guard fails with a conflict if someone has made an object of that name since we looked.
        guard = {"uid": found["metadata"]["uid"]} if found else {"resourceVersion": "1"}
        try:
            if found and (adopted := _with_edits_adopted(found)):
                await self._kube.patch(kind, workload.namespace, workload.object_name, {"metadata": adopted})
            stored = await self._kube.apply(kind, body | {"metadata": body["metadata"] | guard})
        except KubeError as error:
            refusal = await self._validation_error(kind, workload, body) if error.code == 500 else None
            refusal = refusal or error
            if refusal.transient or refusal.code in (404, 409):
                raise
            message = f"Kubernetes refuses the {kind.kind}: {refusal.message}"
            raise Failure(_reason_for(refusal, kind, workload), message) from error
        self._applied[kind, workload.key] = (body, _version(stored))

    async def _validation_error(self, kind: Kind, workload: Workload, body: Object) -> KubeError | None:
        """An apply with an unknown or mistyped field gets 500, like an outage. A strict create gets 400."""
        query = {"dryRun": "All", "fieldValidation": "Strict"}
        try:
            await self._kube.request("POST", kind.path(workload.namespace), kind.typed(body), query=query)
        except KubeError as error:
            return error if error.code in (400, 422) else None
        return None

    async def _image_config(self, workload: Workload, build: Build, stored: str) -> ImageConfig:
        """Kept on the Deployment, so that a running server does not depend on its registry."""
        image = workload.spec.image or ""
        source = f"{image} {workload.restarted_at or ''}".strip()
        with suppress(ValidationError):
            if (config := ImageConfig.model_validate_json(stored)).source == source:
                return config
        templates = (workload.spec.pod_template, build.settings.pod_template)
        references = [each for it in templates for each in objects_at(it, "spec.imagePullSecrets")]
        secrets = [
            await self._kube.find(kinds.SECRET, workload.namespace, str(reference["name"]))
            for reference in references[:_MAX_PULL_SECRETS]
            if reference.get("name")
        ]
        config = await read_config(image, self._policy, workload.namespace, filter(None, secrets))
        if not (config.entrypoint or config.cmd or workload.spec.args):
            raise Failure("EntrypointUnknown", f"Set spec.command: {image} has no entrypoint.")
        return config.model_copy(update={"source": source})


def _reason_for(refusal: KubeError, kind: Kind, workload: Workload) -> str:
    causes = (refusal.status.get("details") or {}).get("causes") or ()
    undecodable = refusal.code == 400 and kind is kinds.DEPLOYMENT and workload.spec.pod_template
    if undecodable or any(cause.get("field", "").startswith("spec.template") for cause in causes):
        return "InvalidPodTemplate"
    # Kubernetes marks a quota's refusal only in its text. This picks a label, and changes nothing else.
    return "QuotaExceeded" if "exceeded quota" in refusal.message else "WorkloadRefused"


def _version(body: Object) -> object:
    """Changes when someone edits the object, but not with a Deployment's status."""
    metadata = body["metadata"]
    return metadata["uid"], metadata.get("generation") or metadata["resourceVersion"]


def _with_edits_adopted(found: Object) -> Object | None:
    """Metadata that makes others' edits of the spec ours, since applying removes only what is ours."""
    entries = found["metadata"].get("managedFields", [])
    ours = [e for e in entries if (e["manager"], e["operation"]) == (FIELD_MANAGER, "Apply")]
    edits = [e for e in entries if e["manager"] != FIELD_MANAGER and _edits_spec(e.get("fieldsV1", {}))]
    if not ours or not edits:
        return None
    for edit in edits:
        _add_fields(ours[0]["fieldsV1"], {"f:spec": edit["fieldsV1"].pop("f:spec")})
    return {"managedFields": entries, "resourceVersion": found["metadata"]["resourceVersion"]}


def _edits_spec(fields: Object) -> bool:
    """`kubectl rollout restart` only annotates the template, and undoing that would restart twice."""
    spec = fields.get("f:spec", {})
    return bool(spec.keys() - {"f:template"}) or "f:spec" in spec.get("f:template", {})


def _add_fields(fields: Object, more: Object) -> None:
    for name, below in more.items():
        _add_fields(fields.setdefault(name, {}), below)
