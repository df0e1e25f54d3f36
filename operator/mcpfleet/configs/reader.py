"""Finds the servers in any client's config."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mcpfleet.api.names import to_label
from mcpfleet.configs.convert import convert
from mcpfleet.configs.entry import URL_KEYS, fold
from mcpfleet.configs.server import ImportedServer
from mcpfleet.configs.syntax import MAX_BYTES, ClientConfigError, Repeated, parse

__all__ = ["ClientConfigError", "Config", "read_config"]

Source = Path | str | bytes | Mapping[str, Any] | Sequence[Mapping[str, Any]]

_ROOT_KEYS = ("mcpservers", "servers", "contextservers", "mcp.servers")
_TARGET_KEYS = {fold(key) for key in (*URL_KEYS, "command", "image", "serviceRef", "transport")}


@dataclass
class Config:
    servers: list[ImportedServer] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    """Why each of the other servers could not be read, by name."""


def read_config(source: Source, environ: Mapping[str, str] | None = None) -> Config:
    """Read a file, its text or its data. `environ` gives placeholders their values."""
    entries = list(_entries(_load(source)))
    if not entries:
        raise ClientConfigError(
            'found no servers: expected {"mcpServers": {"NAME": {"url" or "command": ...}}}'
        )
    uses = Counter(to_label(name) for name, _ in entries)
    config = Config()
    for name, raw in entries:
        try:
            if isinstance(raw, Repeated) or uses[to_label(name)] > 1:
                raise ClientConfigError("two servers have this name: rename one")
            if not name or len(name) > 253 or not name.isprintable():
                raise ClientConfigError("a name must have 1 to 253 printable characters")
            if not isinstance(raw, Mapping):
                raise ClientConfigError("a server is an object with a name, and a url or a command")
            config.servers.append(convert(name, raw, environ or {}))
        except ClientConfigError as error:
            config.errors[name] = str(error)
    return config


def _load(source: Source) -> Any:
    if isinstance(source, Path):
        try:
            with source.open("rb") as file:
                return parse(file.read(MAX_BYTES + 1))
        except OSError as error:
            raise ClientConfigError(f"cannot read {source}: {error.strerror}") from None
    return parse(source) if isinstance(source, str | bytes) else source


def _entries(document: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(document, Mapping):
        yield from _members("the config", document)
        return
    # A server may itself be called "servers" or "mcp".
    sections = {str(key): value for key, value in document.items() if not _is_server(value)}
    if roots := [key for key in sections if fold(key) in _ROOT_KEYS]:
        for key in roots:
            yield from _members(key, sections[key])
    elif isinstance(sections.get("mcp"), Mapping):  # opencode, and VS Code's settings.json.
        yield from _members("mcp", sections["mcp"].get("servers", sections["mcp"]))
    elif _is_server(document) or (isinstance(document.get("name"), str) and "transport" in document):
        yield from _members("the config", [document])
    elif any(isinstance(value, Repeated) or _is_server(value) for value in document.values()):
        yield from _members("the config", document)


def _members(place: str, servers: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(servers, Mapping):
        for name, raw in servers.items():
            if not (str(name).startswith(("//", "$", "_", "#")) and isinstance(raw, str)):  # A comment.
                yield str(name).strip(), raw
    elif isinstance(servers, list | tuple):
        for number, raw in enumerate(servers, start=1):
            name = raw.get("name") if isinstance(raw, Mapping) else None
            yield (name.strip(), raw) if isinstance(name, str) else (f"server {number}", None)
    elif isinstance(servers, Repeated):
        raise ClientConfigError(f"{place} is given twice: merge the two")
    elif servers is not None:
        raise ClientConfigError(f"{place} must be an object of servers by name")


def _is_server(value: Any) -> bool:
    return isinstance(value, Mapping) and any(
        fold(key) in _TARGET_KEYS and (isinstance(item, str | list) or fold(key) == "serviceref")
        for key, item in value.items()
    )
