"""A server that runs in a Pod: its spec, and the names, bridge token and revision derived from it."""

import hashlib
import hmac
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from mcpfleet.api import names
from mcpfleet.api.credentials import Credential
from mcpfleet.api.references import EnvFrom
from mcpfleet.api.spec import McpServiceSpec, SessionMode
from mcpfleet.kube.kinds import Object

MANAGED_BY = "app.kubernetes.io/managed-by"
SERVICE_LABEL = f"{names.GROUP}/service"
REVISION = f"{names.GROUP}/revision"
BRIDGE_PORT = 18765

_POD_FIELDS = {"command", "args", "working_dir", "image", "port", "env", "env_from", "pod_template"}

# Where a Pod's spec names a Secret or ConfigMap whose content the server sees.
_REFERENCES = {
    "secretRef": (
        "env.valueFrom.secretKeyRef",
        "envFrom.secretRef",
        "volumes.secret",
        "volumes.projected.sources.secret",
    ),
    "configMapRef": (
        "env.valueFrom.configMapKeyRef",
        "envFrom.configMapRef",
        "volumes.configMap",
        "volumes.projected.sources.configMap",
    ),
}


@dataclass(frozen=True)
class PodSettings:
    image: str | None
    """The operator's own, which holds the bridge and the shim."""
    runner_image: str | None = None
    """Runs a command that has no image. Default: `image`."""
    pull_policy: str = "IfNotPresent"
    operator_namespace: str = "default"
    pod_template: Object = field(default_factory=dict)
    """The administrator's defaults, which lie under every service's own podTemplate."""
    openshift: bool = False
    """OpenShift gives each namespace its own user and group ids, and refuses a Pod that names others."""


@dataclass(frozen=True)
class Workload:
    namespace: str
    name: str
    uid: str
    spec: McpServiceSpec
    suspended: bool = False
    restarted_at: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    inputs: Any = field(default="", repr=False)
    """Changes with the Secrets and ConfigMaps that the Pod reads. None while one is missing."""
    activation: str | None = None
    """With `scaleToZeroAfter`, the run that its Pods belong to. It is empty while none may run."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    credentials: tuple[Credential, ...] = field(default=(), repr=False)

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name

    @property
    def object_name(self) -> str:
        """Of the Deployment, the Service and the NetworkPolicy. A Service's must start with a letter."""
        name = f"mcp-{self.name}"
        return name if len(name) <= 63 else f"{name[:54]}-{names.short_hash(name)}"

    @property
    def bridged(self) -> bool:
        return self.spec.port is None

    @property
    def rolling(self) -> bool:
        """Whether a new Pod starts beside the old one. A lone Pod's volume may not attach to two nodes."""
        claims = any(objects_at(self.spec.pod_template, "spec.volumes.persistentVolumeClaim"))
        return self.spec.session is SessionMode.STATELESS and (self.spec.replicas > 1 or not claims)

    @property
    def port(self) -> int:
        return self.spec.port or BRIDGE_PORT

    @property
    def labels(self) -> dict[str, str]:
        return {MANAGED_BY: "mcpfleet", SERVICE_LABEL: self.name}

    @property
    def bridge_spec(self) -> str:
        """The settings by which the bridge shakes hands with its server process, and restarts it."""
        fields: dict[str, Any] = {"timeouts": {"startup"}, "health": {"timeout", "failure_threshold"}}
        fields |= {"protocol_version": True, "client_capabilities": True}
        return self.spec.model_dump_json(include=fields, exclude_none=True)

    def token(self, key: bytes) -> str:
        """The bearer token for this service's bridge. No other bridge accepts it."""
        return _signed(key, ["bridge", self.uid])

    def revision(self, key: bytes, settings: PodSettings) -> str:
        """Changes when the Pod must be replaced. Keyed, so that it tells nothing about a Secret."""
        spec = self.spec.model_dump(mode="json", include=_POD_FIELDS, exclude_defaults=True)
        bridge = self.bridged and self.bridge_spec
        runner = None if self.spec.image else settings.runner_image
        facts = ["revision", self.uid, spec, bridge, runner, self.restarted_at, self.inputs]
        if settings.pod_template:
            facts.append(settings.pod_template)
        if self.activation:
            facts.append(self.activation)
        return _signed(key, facts)[:16]

    def signed(self, key: bytes, facts: list[Any]) -> str:
        return _signed(key, ["terms", self.uid, facts])


def _signed(key: bytes, facts: list[Any]) -> str:
    return hmac.digest(key, json.dumps(facts, sort_keys=True).encode(), "sha256").hex()


def token_digest(token: str) -> str:
    """The Pod gets only this digest, so that reading its spec does not reveal the token."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def objects_at(node: Any, path: str) -> Iterator[Object]:
    """The objects at a dotted path, through any lists. What has another shape is passed over."""
    step, _, rest = path.partition(".")
    found = node.get(step) if isinstance(node, dict) else None
    for item in found if isinstance(found, list) else [found]:
        if rest:
            yield from objects_at(item, rest)
        elif isinstance(item, dict):
            yield item


def template_references(spec: McpServiceSpec) -> list[EnvFrom]:
    """The Secrets and ConfigMaps that podTemplate uses."""
    template = spec.pod_template
    holders = [
        holder
        for path in ("spec.containers", "spec.initContainers", "spec")
        for holder in objects_at(template, path)
    ]
    found: dict[EnvFrom, None] = {}
    for kind, paths in _REFERENCES.items():
        for source in (source for holder in holders for path in paths for source in objects_at(holder, path)):
            name = source.get("secretName") or source.get("name")
            with suppress(ValidationError):  # The API server will say what is wrong with it.
                reference = {"name": name, "optional": source.get("optional") is True}
                found[EnvFrom.model_validate({kind: reference})] = None
    return list(found)
