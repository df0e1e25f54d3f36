"""From one server's settings to its spec."""

import re
from collections.abc import Mapping
from typing import Any

from mcpfleet.api.base import format_duration
from mcpfleet.configs.entry import ClientEntry, ClientSettings, read_entry
from mcpfleet.configs.fields import checked, read_other_fields, read_tools
from mcpfleet.configs.notes import dropped, laptop_notes, missing_notes
from mcpfleet.configs.placeholders import Placeholders
from mcpfleet.configs.server import ImportedServer, secret_name
from mcpfleet.configs.syntax import ClientConfigError
from mcpfleet.configs.variables import Variables
from mcpfleet.configs.wrappers import program, unwrap

_KEYS_OF_MILLISECOND_CLIENTS = (
    *("httpUrl", "includeTools", "excludeTools", "trust", "environment"),
    *("initTimeout", "chatMenu", "serverInstructions", "customUserVars"),
)
_KEYS_OF_SECOND_CLIENTS = (
    *("autoApprove", "alwaysAllow", "transportType", "disabled", "isActive"),
    *("cmd", "envs", "uri", "bundled"),
)
_TIMEOUT_KEYS = (  # The client's key, our field, and the seconds in one unit.
    ("timeout", "call", None),
    ("tool_timeout_sec", "call", 1),
    ("read_timeout_seconds", "call", 1),
    ("startup_timeout_sec", "startup", 1),
    ("startup_timeout_ms", "startup", 0.001),
    ("initTimeout", "startup", 0.001),
    ("connectionTimeout", "startup", 0.001),
)


def convert(name: str, raw: Mapping[str, Any], placeholders: Placeholders) -> ImportedServer:
    settings = ClientSettings(raw)
    notes: list[str] = []
    timeouts = _timeouts(settings, notes)
    entry = read_entry(settings)
    entry.change_texts(placeholders.with_defaults)
    unwrap(entry)
    notes += [*entry.notes, *laptop_notes(entry)]

    variables = Variables(
        secret_name(name),
        entry.env.keys(),
        placeholders,
        has_process=not entry.url,
        has_env_from=bool(settings.peek("envFrom")),
    )
    spec = _target(entry, settings, variables, notes)
    for variable, value in entry.env.items():
        variables.define(variable, value)
    spec |= {"env": variables.env, "timeouts": timeouts, "tools": read_tools(settings, notes)}
    spec = {key: value for key, value in (spec | _switches(settings)).items() if value not in (None, [], {})}
    spec = checked(read_other_fields(name, settings) | spec, notes)
    notes += [*map(dropped, settings.unread), *missing_notes(variables.credentials)]
    return ImportedServer(name, spec, variables.credentials, list(dict.fromkeys(notes)))


def _target(
    entry: ClientEntry, settings: ClientSettings, variables: Variables, notes: list[str]
) -> dict[str, Any]:
    runs = entry.command or entry.image
    if entry.url and runs:
        raise ClientConfigError("it has both a URL and a command or image: keep one")
    if not (entry.url or runs or settings.peek("serviceRef") or settings.peek("className")):
        raise ClientConfigError("it has no url, command or image, so there is nothing to connect to or run")
    target: dict[str, Any] = {}
    if entry.url:
        if not re.fullmatch(
            r"(?i)(https?://[^/?#\s]|\$\([^)]+\))\S*", url := variables.rewrite(entry.url, "url")
        ):
            raise ClientConfigError("url must start with http:// or https:// and a host, and hold no spaces")
        target["url"] = url
    if entry.url or settings.peek("port"):
        target |= {"transport": entry.transport, "headers": _headers(entry, variables)}
    elif entry.headers:
        notes.append("dropped headers: a stdio server takes env")
    if runs:
        target |= _process(entry, variables, notes)
    elif entry.args or entry.working_dir:
        notes.append("dropped args and the working directory: a server with a URL has no process")
    return target


def _headers(entry: ClientEntry, variables: Variables) -> dict[str, str]:
    for name, value in entry.headers.items():
        if not re.fullmatch(r"[-!#$%&*+.^_`|~0-9A-Za-z]+", name):
            raise ClientConfigError(
                "a header's name holds only letters, digits and -_. and no colon or space"
            )
        if re.search(r"[\0-\x08\n-\x1f\x7f]", value):
            raise ClientConfigError(f"headers.{name} must be one line, with no control characters")
    return {name: variables.rewrite(value, f"headers.{name}", name) for name, value in entry.headers.items()}


def _process(entry: ClientEntry, variables: Variables, notes: list[str]) -> dict[str, Any]:
    if re.match(r"[^/\\\s]*[\s=]", entry.command or ""):
        raise ClientConfigError(
            "command must be the program alone: move arguments to args and variables to env"
        )
    if re.search(r"\$|\{env:", f"{entry.command} {entry.image}"):
        notes.append("a placeholder in command or image is not expanded: write its value there")
    working_dir = entry.working_dir
    if working_dir and re.search(r"\$|\{env:", working_dir):
        notes.append("dropped the working directory, whose placeholder cannot be expanded: set workingDir")
        working_dir = None
    args = variables.rewrite_args(entry.args, shell=program(entry.command) in ("sh", "bash", "zsh"))
    return {"image": entry.image, "command": entry.command, "args": args, "workingDir": working_dir}


def _timeouts(settings: ClientSettings, notes: list[str]) -> dict[str, Any]:
    timeouts = settings.table("timeouts") if isinstance(settings.peek("timeouts"), Mapping) else {}
    for key, field, unit in _TIMEOUT_KEYS:
        if (value := settings.take(key)[1]) in (None, 0):
            continue
        spelled = str(value).strip()
        if re.fullmatch(r"\d{1,6}(ms|s|m|h)", spelled):
            timeouts[field] = spelled
            continue
        if not re.fullmatch(r"\d{1,15}(\.\d+)?", spelled):
            notes.append(f"dropped {key}: it is not one positive number; set timeouts.{field}")
            continue
        seconds = float(spelled) * (unit or _timeout_unit(float(spelled), settings))
        timeouts[field] = format_duration(round(min(max(seconds, 0.1), 86_400), 3))
        if unit is None:
            notes.append(f"read timeout {spelled} as {timeouts[field]}; clients differ on its unit")
    return timeouts


def _timeout_unit(timeout: float, settings: ClientSettings) -> float:
    """The seconds in one unit of `timeout`, judged by the client's other keys, or else by its size."""
    if any(settings.peek(key) is not None for key in _KEYS_OF_MILLISECOND_CLIENTS):
        return 0.001
    if any(settings.peek(key) is not None for key in _KEYS_OF_SECOND_CLIENTS):
        return 1 if timeout <= 3600 else 0.001
    return 1 if timeout < 1000 else 0.001


def _switches(settings: ClientSettings) -> dict[str, Any]:
    off = [settings.flag("disabled"), settings.flag("suspend")]
    on = [settings.flag("enabled"), settings.flag("isActive")]
    # Some clients give an interval under this name.
    is_switch = str(settings.peek("keepAlive")).lower() in ("true", "false", "1", "0")
    keep_alive = settings.flag("keepAlive") if is_switch else None
    return {"suspend": True in off or False in on or None, "keepAlive": keep_alive}
