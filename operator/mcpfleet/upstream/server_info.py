"""What a server says of itself in a handshake."""

from dataclasses import dataclass, field, replace
from typing import Any

from mcpfleet.protocol import apps, messages, tasks
from mcpfleet.protocol.errors import excerpt
from mcpfleet.protocol.messages import Fields, value
from mcpfleet.protocol.versions import MODERN_VERSIONS


@dataclass(frozen=True, slots=True)
class ServerInfo:
    version: str
    implementation: dict[str, str]
    capabilities: dict[str, dict[str, Any]]
    instructions: str | None = field(default=None, compare=False)
    discovered: bool = False
    """Whether it answered `server/discover`."""

    @classmethod
    def of_discover(cls, result: Fields) -> "ServerInfo | None":
        """None when the server offers no revision of the modern era."""
        versions = value(result, "supportedVersions", list[str]) or []
        mutual = [version for version in MODERN_VERSIONS if version in versions]
        if not mutual:
            return None
        meta = value(result, "_meta", dict) or {}
        info = meta.get(messages.SERVER_INFO_KEY) or value(result, "serverInfo")
        version = str(meta.get(messages.BRIDGED_VERSION_KEY, mutual[-1]))
        return replace(cls.of(version, info, result), discovered=True)

    @classmethod
    def of(cls, version: str, info: Any, result: Fields) -> "ServerInfo":
        info = info if isinstance(info, dict) else {}
        offered = value(result, "capabilities", dict) or {}
        capabilities: dict[str, dict[str, Any]] = {
            name: {flag: True for flag in ("listChanged", "subscribe") if _has(offered[name], flag)}
            for name in ("tools", "prompts", "resources", "completions", "logging", "tasks")
            if offered.get(name) not in (None, False)
        }
        if isinstance(extensions := offered.get("extensions"), dict):
            capabilities["extensions"] = {
                it: {} for it in (apps.EXTENSION, tasks.EXTENSION) if it in extensions
            }
        return cls(
            excerpt(version, 64),
            {key: excerpt(str(info.get(key, ""))) for key in ("name", "version")},
            capabilities,
            (value(result, "instructions", str) or "")[: 64 << 10] or None,
        )


def _has(capability: Any, flag: str) -> bool:
    return isinstance(capability, dict) and bool(capability.get(flag))
