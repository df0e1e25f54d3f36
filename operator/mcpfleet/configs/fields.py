"""The fields of an McpService that a config may set directly, and clients' keys of the same names."""

import json
from collections.abc import Mapping
from difflib import get_close_matches
from functools import cache
from typing import Any

from pydantic import ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.configs.entry import ClientSettings
from mcpfleet.configs.notes import dropped
from mcpfleet.configs.syntax import ClientConfigError

_FIELDS = tuple(map(to_camel, McpServiceSpec.model_fields))
_NEEDS = {
    **dict.fromkeys(("port", "podTemplate"), ("command", "image")),
    **dict.fromkeys(("tls", "auth"), ("url",)),
    "path": ("port",),
}
_FOR_PEOPLE = ("displayName", "description", "metadata")
_USED_BY_CLIENTS = (*_FOR_PEOPLE, "auth", "tls", "health", "reconnect", "limits", "timeouts", "port", "path")
_TOOL_LISTS = {"include": "allow", "exclude": "deny"}


def read_tools(settings: ClientSettings, notes: list[str]) -> dict[str, Any]:
    """`tools` is our own field, GitHub Copilot's allow list, or Codex's settings for each tool."""
    given, tools, disabled = settings.peek("tools"), dict[str, Any](), []
    if isinstance(given, str):
        tools["allow"] = [name.strip() for name in settings.take("tools")[1].split(",")]
    elif isinstance(given, list | tuple) and not any(isinstance(item, Mapping) for item in given):
        tools["allow"] = settings.texts("tools")
    elif not isinstance(given, list | tuple | bool):
        for key, value in settings.table("tools").items():
            is_pins = key == "pins" and "sha256:" in str(value)
            if not isinstance(value, Mapping | bool) or is_pins or (key == "pins" and value == {}):
                tools[_TOOL_LISTS.get(key, key)] = value
            elif isinstance(value, Mapping):
                disabled += [key] if value.get("enabled") is False or value.get("disabled") is True else []
                notes += (dropped(f"tools.{key}.{it}") for it in value if it not in ("enabled", "disabled"))
            elif value is False and key not in ("prompts", "resources"):
                disabled.append(key)
            else:
                notes.append(dropped(f"tools.{key}"))
    if (allow := settings.texts("includeTools", "enabledTools", "allowedTools")) is not None:
        tools["allow"] = allow
    elif available := settings.texts("availableTools"):  # To Goose, an empty list means all.
        tools["allow"] = available
    if deny := disabled + (settings.texts("excludeTools", "disabledTools") or []):
        own = tools.get("deny", [])
        tools["deny"] = [*own, *deny] if isinstance(own, list | tuple) else own
    return tools


def read_other_fields(name: str, settings: ClientSettings) -> dict[str, Any]:
    """Takes the fields of the resource that nothing else has read."""
    title = settings.take("name")[1]  # Cherry Studio files a server under a random id.
    if isinstance(title, str) and title.strip() != name and not settings.peek("displayName"):
        settings.add({"displayName": title.strip()})
    if settings.peek("auth") == "oauth":
        settings.take("auth")
        settings.add({"auth": {"login": {}}})
    fields = (field for field in _FIELDS if field not in ("url", "tools", "keepAlive"))
    return {field: value for field in fields if (value := settings.take(field)[1]) is not None}


def checked(spec: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    """The spec, without what a client wrote for its own use under one of our names."""
    for field, needs in _NEEDS.items():
        # A client ignores a setting that does not apply, where the API server would refuse the service.
        if field in spec and not spec.keys() & needs:
            del spec[field]
            notes.append(f"dropped {field}: it needs {' or '.join(needs)}")
    try:
        spec = json.loads(json.dumps(spec, allow_nan=False, ensure_ascii=False).encode())
    except (TypeError, ValueError, RecursionError):
        raise ClientConfigError("it has a key given twice, or a value that JSON cannot hold") from None
    while True:
        try:
            return McpServiceSpec.model_validate_json(json.dumps(spec), extra="forbid").manifest()
        except ValidationError as error:
            causes = error.errors()
        if faults := [cause for cause in causes if not _is_a_clients_key(cause)]:
            raise ClientConfigError("; ".join(f"{_path(cause)}: {cause['msg']}" for cause in faults))
        for cause in causes:
            _remove(spec, cause["loc"])
            notes.append(dropped(_path(cause)))


def _is_a_clients_key(cause: ErrorDetails) -> bool:
    """A misspelt or wrong setting of ours stays an error, because dropping it could lift a restriction."""
    match cause["loc"]:
        case (str(field),) if field in _USED_BY_CLIENTS:
            return field in _FOR_PEOPLE or cause["type"].endswith("_type")
        case ("session",):
            return not isinstance(cause["input"], str)
        case (str(field), str(key)) if cause["type"] == "extra_forbidden" and field in _USED_BY_CLIENTS:
            return not get_close_matches(to_camel(key[:100]), _known_keys() - {key}, cutoff=0.88)
    return False


def _remove(spec: dict[str, Any], location: tuple[int | str, ...]) -> None:
    field, *inner = map(str, location)
    if inner:
        del spec[field][inner[0]]
    if not inner or not spec[field]:
        del spec[field]


def _path(cause: ErrorDetails) -> str:
    return ".".join(map(str, cause["loc"]))


@cache
def _known_keys() -> frozenset[str]:
    models = McpServiceSpec.model_json_schema()["$defs"].values()
    return frozenset(key for model in models for key in model.get("properties", ()))
