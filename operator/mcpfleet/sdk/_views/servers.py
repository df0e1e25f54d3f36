"""From a config in any client's format to saved services."""

import asyncio
import json
import logging
import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcpfleet.api.expand import referenced
from mcpfleet.api.info import Json
from mcpfleet.configs.reader import ClientConfigError, Config, read_config
from mcpfleet.configs.server import ImportedServer
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk._client.credentials import pointed_at, references
from mcpfleet.sdk._client.saving import with_pins_of
from mcpfleet.sdk._views.agent import Shared

log = logging.getLogger(__name__)

_SAVES_AT_ONCE = 8


async def add(
    shared: Shared, agent: str, source: Mapping[str, Any] | Sequence[Any] | os.PathLike[str] | str
) -> None:
    """Saves every server that it can, and then names those that it could not."""
    is_path = isinstance(source, os.PathLike) or (isinstance(source, str) and not {"{", "\n"} & set(source))
    config = _read(Path(os.fspath(source)).expanduser() if is_path else source)  # type: ignore[arg-type]
    failures: dict[str, errors.McpFleetError] = {
        name: errors.InvalidError(message) for name, message in config.errors.items()
    }
    turn = asyncio.Semaphore(_SAVES_AT_ONCE)

    async def save(server: ImportedServer) -> None:
        try:
            async with turn:
                await _save(shared.client, agent, server)
            shared.added[agent, server.name] = time.monotonic()
        except errors.McpFleetError as error:
            failures[server.name] = error

    await asyncio.gather(*map(save, config.servers))
    if failures:
        first = next(iter(failures.values()))
        first.args = ("\n".join(f"{name} was not added: {error}" for name, error in failures.items()),)
        raise first


async def update(client: FleetClient, agent: str, name: str, entry: Mapping[str, Any], merge: bool) -> None:
    """Replaces the config of a service that exists, or merges `entry` into it."""
    with_wrapper = entry.get("mcpServers")
    if isinstance(with_wrapper, Mapping) and list(with_wrapper) == [name]:
        entry = with_wrapper[name]
    manifest = await client.stored(agent, name)
    if merge:
        before = client.info(manifest).config
        entry = _merged(before, entry)
        # Without a process, a variable has no other use. Its Secret goes with it.
        for variable in _references(before) - _references(entry) if "url" in before else ():
            entry.get("env", {}).pop(variable, None)
    config = _read({"mcpServers": {name: entry}})
    if config.errors:
        raise errors.InvalidError(f"{name} was not changed: {config.errors[name]}")
    (server,) = config.servers
    server = server if merge else replace(server, spec=with_pins_of(manifest, server.spec))
    await _save(client, agent, _rotating(manifest["spec"], server), manifest["metadata"]["generation"])


def _rotating(stored: Json, server: ImportedServer) -> ImportedServer:
    """`server`, with each new credential under the variable and reference that hold the old one.

    Saving it then rotates the value in its Secret. A credential for another server is no rotation.
    """
    if any(stored.get(key) != server.spec.get(key) for key in ("url", "command", "image")):
        return server
    held, spec, credentials = references(stored), dict(server.spec), dict(server.credentials)
    for header, text in server.spec.get("headers", {}).items():
        before = stored.get("headers", {}).get(header, "")
        for new, old in zip(referenced(text), referenced(before), strict=False):
            is_rotation = old in held and new in credentials and old not in credentials
            if is_rotation and text.replace(f"$({new})", f"$({old})") == before:
                credentials[old] = credentials.pop(new)
                spec["headers"] = spec["headers"] | {header: before}
                spec["env"] = [entry for entry in spec["env"] if entry["name"] != new]
    rotated = {name: ref for name, ref in held.items() if name in credentials}
    return replace(server, spec=pointed_at(spec, rotated), credentials=credentials)


def _read(source: Any) -> Config:
    try:
        return read_config(source, os.environ)
    except ClientConfigError as error:
        raise errors.InvalidError(f"The config cannot be used: {error}") from None


async def _save(
    client: FleetClient, agent: str, server: ImportedServer, generation: int | None = None
) -> None:
    if server.missing:
        unset = ", ".join(server.credentials[name].origin for name in server.missing)
        raise errors.InvalidError(
            f"there is no value for {unset}. Set it in the environment or in the config."
        )
    await client.save(agent, server.name, server.spec, server.secret_values, generation=generation)
    for note in server.notes:
        log.log(logging.WARNING if note.startswith("dropped") else logging.INFO, "%s: %s", server.name, note)


def _references(config: Mapping[str, Any]) -> set[str]:
    return set(re.findall(r"\$\(([^)]+)\)", json.dumps(config, default=str)))


def _merged(base: Any, patch: Mapping[str, Any]) -> Json:
    """As a JSON merge patch: objects merge, and None removes a key."""
    merged = dict(base) if isinstance(base, Mapping) else {}
    for key, value in patch.items():
        merged[key] = _merged(merged.get(key), value) if isinstance(value, Mapping) else value
    return {key: value for key, value in merged.items() if patch.get(key, True) is not None}
