"""One server of a config, as Kubernetes will hold it."""

from dataclasses import dataclass, field
from typing import Any

from mcpfleet.api.names import API_VERSION, KIND, ORIGINAL_AGENT, ORIGINAL_NAME, to_label


def secret_name(service: str) -> str:
    return f"{to_label(service)}-credentials"


@dataclass(frozen=True)
class SecretValue:
    """One key of a service's Secret."""

    origin: str
    """Where the config has it: a placeholder such as $TOKEN, or a place such as env.TOKEN."""
    value: str | None = field(repr=False)
    description: str = ""
    """What to tell the user if there is no value."""


@dataclass(frozen=True)
class ImportedServer:
    name: str
    spec: dict[str, Any]
    credentials: dict[str, SecretValue] = field(default_factory=dict)
    """By key of the Secret, which is also the name of the variable in `spec.env`."""
    notes: list[str] = field(default_factory=list)
    optional_credentials: dict[str, str] = field(default_factory=dict)
    """The variables that the file offers and the spec leaves out, each with its description."""

    @property
    def secret_name(self) -> str:
        return secret_name(self.name)

    @property
    def secret_values(self) -> dict[str, str]:
        return {key: entry.value for key, entry in self.credentials.items() if entry.value is not None}

    @property
    def missing(self) -> list[str]:
        """The keys whose placeholder had no value."""
        return [key for key, entry in self.credentials.items() if entry.value is None]

    def manifest(self, agent: str | None = None) -> dict[str, Any]:
        metadata: dict[str, Any] = {"name": to_label(self.name)}
        if agent:
            metadata["namespace"] = to_label(agent)
        typed = {ORIGINAL_NAME: self.name, ORIGINAL_AGENT: agent}
        if annotations := {key: name for key, name in typed.items() if name and to_label(name) != name}:
            metadata["annotations"] = annotations
        return {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": self.spec}
