"""The route that previews and adds the servers of a client's config."""

from contextlib import suppress

import msgspec
from aiohttp import web

from mcpfleet.api.info import Json
from mcpfleet.api.names import STORE_AGENT
from mcpfleet.apps.console.messages import in_words
from mcpfleet.apps.console.routes.base import CLIENT, answer, body_of
from mcpfleet.configs.manifests import to_yaml
from mcpfleet.configs.reader import read_config
from mcpfleet.configs.server import ImportedServer
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk._client.credentials import pointed_at, references
from mcpfleet.sdk._client.pins import diff

routes = web.RouteTableDef()


class _Paste(msgspec.Struct):
    agent: str
    text: str
    create: bool = False
    values: list[tuple[str, str, str]] = []
    """For placeholders: server, variable and value. This process's own environment is never used."""
    replace: list[str] = []
    """The servers that may replace a service of the same name."""


@routes.post("/api/import")
async def import_config(request: web.Request) -> web.Response:
    client, paste = request.app[CLIENT], await body_of(request, _Paste)
    paste.agent = paste.agent.strip()
    namespace, config = client.namespace_of(paste.agent), read_config(paste.text)
    servers = []
    for server in config.servers:
        try:
            outcome = await _import_one(client, paste, server)
        except errors.McpFleetError as error:
            unknown = paste.create and isinstance(error, errors.UnavailableError)
            outcome = {"verdict": "unknown" if unknown else "refused", "error": in_words(error)}
        servers.append({"name": server.name, "notes": server.notes} | outcome)
    servers += [{"name": name, "verdict": "refused", "error": cause} for name, cause in config.errors.items()]
    servers += [
        {"name": name, "verdict": "skipped", "notes": [note]} for name, note in config.skipped.items()
    ]
    return answer({"namespace": namespace, "servers": servers})


async def _import_one(client: FleetClient, paste: _Paste, server: ImportedServer) -> Json:
    stored = None
    with suppress(errors.NotFoundError):
        stored = await client.stored(paste.agent, server.name)
    # A service that is there already keeps the values for which the config has only a placeholder.
    held = {
        key: ref for key, ref in references(stored["spec"] if stored else {}).items() if key in server.missing
    }
    missing = [key for key in server.missing if key not in held]
    given = {key: value for name, key, value in paste.values if name == server.name}
    credentials = server.secret_values | {key: given.get(key, "") for key in missing}
    writes = paste.create and (not stored or server.name in paste.replace)
    spec = pointed_at(server.spec, held)
    saved = await client.save(
        paste.agent, server.name, spec, credentials, create_only=not stored, dry_run=not writes
    )
    if stored and saved["spec"] == stored["spec"]:
        return {"verdict": "identical"}
    manifest = server.manifest(client.store_namespace if paste.agent == STORE_AGENT else paste.agent)
    outcome = {
        "verdict": ("replaced" if stored else "added") if writes else ("changed" if stored else "new"),
        "warnings": saved["warnings"],
        "stored": list(server.secret_values),
        "missing": {} if writes else {key: server.credentials[key].origin for key in missing},
    }
    if stored:
        before, after = (to_yaml([each["spec"]]).splitlines() for each in (stored, saved))
        return outcome | {"changes": diff(before, after)}
    return outcome | {"manifest": to_yaml([manifest | {"spec": saved["spec"]}])}
