"""Finds the servers in any client's config."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mcpfleet.api.names import to_label
from mcpfleet.configs.convert import convert
from mcpfleet.configs.entry import URL_KEYS, fold
from mcpfleet.configs.placeholders import Placeholders
from mcpfleet.configs.registry import is_server_json, read_server_json, short_name
from mcpfleet.configs.server import ImportedServer
from mcpfleet.configs.syntax import MAX_BYTES, ClientConfigError, Repeated, is_yaml, parse, to_text

__all__ = ["ClientConfigError", "Config", "read_config"]

Source = Path | str | bytes | Mapping[str, Any] | Sequence[Mapping[str, Any]]

_ROOT_KEYS = ("mcpservers", "servers", "contextservers", "mcp.servers")
_TARGET_KEYS = {
    fold(key) for key in (*URL_KEYS, "command", "cmd", "image", "serviceRef", "className", "transport")
}
_BUILT_INTO_GOOSE = ("builtin", "platform", "frontend", "inlinepython")


@dataclass
class Config:
    servers: list[ImportedServer] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    """Why each of the other servers could not be read, by name."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The entries that are parts of the client and no servers, by name, each with a note."""


def read_config(source: Source, environ: Mapping[str, str] | None = None) -> Config:
    """Read a file, its text or its data. `environ` gives placeholders their values."""
    document = _load(source)
    entries = list(_entries(document))
    if not entries:
        raise ClientConfigError(
            'found no servers: expected {"mcpServers": {"NAME": {"url" or "command": ...}}}'
        )
    uses = Counter(to_label(name) for name, _ in entries)
    placeholders = Placeholders(environ or {}, _inputs(document))
    config = Config()
    for name, raw in entries:
        try:
            if isinstance(raw, Mapping) and fold(raw.get("type")) in _BUILT_INTO_GOOSE:
                config.skipped[name] = "skipped: it is built into the client"
            elif isinstance(raw, Repeated) or uses[to_label(name)] > 1:
                raise ClientConfigError("two servers have this name: rename one")
            else:
                config.servers.append(_server(name, raw, placeholders))
        except ClientConfigError as error:
            config.errors[name] = str(error)
    return config


def _server(name: str, raw: Any, placeholders: Placeholders) -> ImportedServer:
    if not name or len(name) > 253 or not name.isprintable():
        raise ClientConfigError("a name must have 1 to 253 printable characters")
    if not isinstance(raw, Mapping):
        raise ClientConfigError("a server is an object with a name, and a url or a command")
    if "uses" in raw and not _is_server(raw):
        raise ClientConfigError("it names a block on Continue's hub: copy that block's settings here")
    if not is_server_json(raw):
        return convert(name, raw, placeholders)
    listed = read_server_json(raw)
    server = convert(name, listed.settings, replace(placeholders, inputs=listed.inputs))
    return replace(
        server, notes=listed.notes + server.notes, optional_credentials=listed.optional_credentials
    )


def _load(source: Source) -> Any:
    if isinstance(source, Path):
        try:
            with source.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise ClientConfigError(f"cannot read {source}: {error.strerror}") from None
        return _load(content)
    if not isinstance(source, str | bytes):
        return source
    if not is_yaml(text := to_text(source)):
        return parse(text)
    from mcpfleet.configs.yaml_syntax import parse_yaml  # Only a YAML file pays for importing PyYAML.

    return parse_yaml(text)


def _inputs(document: Any) -> dict[str, Mapping[str, Any]]:
    """VS Code's `inputs`, by id. Its settings.json has them under `mcp`."""
    match document:
        case {"inputs": list(inputs)} | {"mcp": {"inputs": list(inputs)}} | {"mcp.inputs": list(inputs)}:
            return {str(item.get("id")): item for item in inputs if isinstance(item, Mapping)}
    return {}


def _entries(document: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(document, Mapping) or _from_registry(document):
        yield from _members("the config", [document] if isinstance(document, Mapping) else document)
        return
    if "apiVersion" in document and "kind" in document:
        raise ClientConfigError("this is a Kubernetes manifest already: apply it with kubectl")
    # A server may itself be called "servers" or "mcp".
    sections = {str(key): value for key, value in document.items() if not _is_server(value)}
    if roots := [key for key in sections if fold(key) in _ROOT_KEYS]:
        for key in roots:
            yield from _members(key, sections[key])
    elif isinstance(sections.get("mcp"), Mapping):  # opencode, mcp-agent, and VS Code's settings.json.
        yield from _members("mcp", sections["mcp"].get("servers", sections["mcp"]))
    elif isinstance(sections.get("extensions"), Mapping):  # Goose
        yield from _members("extensions", sections["extensions"])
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
            name = raw.get("name", raw.get("uses")) if isinstance(raw, Mapping) else None
            if listed := _from_registry(raw):
                yield short_name(listed), listed
            else:
                yield (name.strip(), raw) if isinstance(name, str) else (f"server {number}", None)
    elif isinstance(servers, Repeated):
        raise ClientConfigError(f"{place} is given twice: merge the two")
    elif servers is not None:
        raise ClientConfigError(f"{place} must be an object of servers by name")


def _from_registry(value: Any) -> Any:
    """The server.json that `value` is, or that it holds as the registry's API gives it. Otherwise None."""
    inner = value.get("server") if isinstance(value, Mapping) else None
    return next(filter(is_server_json, (value, inner)), None)


def _is_server(value: Any) -> bool:
    return isinstance(value, Mapping) and any(
        fold(key) in _TARGET_KEYS and (isinstance(item, str | list) or fold(key) == "serviceref")
        for key, item in value.items()
    )
