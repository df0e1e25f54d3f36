"""From one server's settings to its spec."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from mcpfleet.api.base import format_duration
from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.configs.entry import ClientEntry, ClientSettings, as_text, fold, read_entry
from mcpfleet.configs.server import ImportedServer, secret_name
from mcpfleet.configs.syntax import ClientConfigError
from mcpfleet.configs.variables import EDITOR_VARIABLE, Variables
from mcpfleet.configs.wrappers import program, unwrap

_OWN_FIELDS = (
    *("displayName", "description", "metadata", "envFrom", "tls", "auth", "port", "path", "podTemplate"),
    *("serviceRef", "session", "health", "reconnect", "limits"),
)
_NEEDS = {
    **dict.fromkeys(("port", "podTemplate"), ("command", "image")),
    **dict.fromkeys(("tls", "auth"), ("url",)),
    "path": ("port",),
}
_APPROVAL_KEYS = ("autoapprove", "alwaysallow", "trust", "disabledautoapprovetools")
_KEYS_OF_MILLISECOND_CLIENTS = ("httpUrl", "includeTools", "excludeTools", "trust", "environment")
_KEYS_OF_SECOND_CLIENTS = ("autoApprove", "alwaysAllow", "transportType", "disabled", "isActive")
_LAPTOP_ONLY = re.compile(
    r"(?i:\blocalhost\b|\b127\.0\.0\.1\b|\[::1\]|\bhost\.docker\.internal\b)"
    rf"|(?<![\w/.])(?:/Users/|/home/|/opt/homebrew/|~/|[A-Za-z]:(?:\\|/(?!/)))|{EDITOR_VARIABLE}"
)


def convert(name: str, raw: Mapping[str, Any], environ: Mapping[str, str]) -> ImportedServer:
    settings = ClientSettings(raw)
    notes: list[str] = []
    timeouts = _timeouts(settings, notes)
    entry = read_entry(settings)
    unwrap(entry)
    notes += [*entry.notes, *_laptop_notes(entry)]

    variables = Variables(secret_name(name), entry.env.keys(), environ, bool(settings.peek("envFrom")))
    spec = _target(entry, settings, variables, notes)
    for variable, value in entry.env.items():
        variables.define(variable, value)
    spec |= {"env": variables.env, "timeouts": timeouts, "tools": _tools(settings)} | _switches(settings)
    spec = {key: value for key, value in spec.items() if value not in (None, [], {})}
    spec |= _own_fields(name, settings)
    notes += _drop_misplaced(spec)
    notes += map(_dropped, settings.unread)
    return ImportedServer(name, _checked(spec), variables.credentials, list(dict.fromkeys(notes)))


def _target(
    entry: ClientEntry, settings: ClientSettings, variables: Variables, notes: list[str]
) -> dict[str, Any]:
    runs = entry.command or entry.image
    if entry.url and runs:
        raise ClientConfigError("it has both a URL and a command or image: keep one")
    if not (entry.url or runs or settings.peek("serviceRef")):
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
    timeouts = settings.table("timeouts")
    for key, field, unit in (
        ("timeout", "call", None),
        ("tool_timeout_sec", "call", 1),
        ("startup_timeout_sec", "startup", 1),
        ("startup_timeout_ms", "startup", 0.001),
    ):
        if (value := settings.take(key)[1]) in (None, 0):
            continue
        if not re.fullmatch(r"\d{1,15}(\.\d+)?", spelled := as_text(key, value).strip()):
            raise ClientConfigError(f"{key} must be a positive number")
        seconds = float(spelled) * (unit or _timeout_unit(float(spelled), settings))
        timeouts[field] = format_duration(round(min(max(seconds, 0.1), 86_400), 3))
        if unit is None:
            notes.append(f"read timeout {spelled} as {timeouts[field]}; clients differ on its unit")
    return timeouts


def _timeout_unit(timeout: float, settings: ClientSettings) -> float:
    """The neighbouring keys tell the client. Failing that, the size tells the unit."""
    if any(settings.peek(key) is not None for key in _KEYS_OF_MILLISECOND_CLIENTS):
        return 0.001
    if any(settings.peek(key) is not None for key in _KEYS_OF_SECOND_CLIENTS):
        return 1 if timeout <= 3600 else 0.001
    return 1 if timeout < 1000 else 0.001


def _tools(settings: ClientSettings) -> dict[str, Any]:
    is_list = isinstance(settings.peek("tools"), list)  # GitHub Copilot's allow list.
    tools = {"allow": settings.texts("tools")} if is_list else settings.table("tools")
    if (allow := settings.texts("includeTools", "enabledTools", "allowedTools")) is not None:
        tools["allow"] = allow
    if deny := settings.texts("excludeTools", "disabledTools"):
        tools["deny"] = deny
    return tools


def _switches(settings: ClientSettings) -> dict[str, Any]:
    off = [settings.flag("disabled"), settings.flag("suspend")]
    on = [settings.flag("enabled"), settings.flag("isActive")]
    return {"suspend": True in off or False in on or None, "keepAlive": settings.flag("keepAlive")}


def _own_fields(name: str, settings: ClientSettings) -> dict[str, Any]:
    """Any other field of the resource passes through."""
    title = settings.take("name")[1]  # Cherry Studio files a server under a random id.
    if isinstance(title, str) and title.strip() != name and not settings.peek("displayName"):
        settings.add({"displayName": title.strip()})
    if settings.peek("auth") == "oauth":
        settings.take("auth")
        settings.add({"auth": {"login": {}}})
    return {field: value for field in _OWN_FIELDS if (value := settings.take(field)[1]) is not None}


def _drop_misplaced(spec: dict[str, Any]) -> list[str]:
    """A client ignores a setting that does not apply, where the API server would refuse the service."""
    notes = []
    for field, needs in _NEEDS.items():
        if field in spec and not spec.keys() & needs:
            del spec[field]
            notes.append(f"dropped {field}: it needs {' or '.join(needs)}")
    return notes


def _dropped(key: str) -> str:
    if fold(key) in _APPROVAL_KEYS:
        return f"dropped {key}: approval prompts belong to a desktop client"
    advice = {
        "envfile": "put that file in a Secret, and name it in envFrom",
        "url": "httpUrl wins over it",
        "oauth": "set auth.login or auth.clientCredentials",
    }
    return f"dropped {key}: {advice.get(fold(key), 'an McpService has no such setting')}"


def _laptop_notes(entry: ClientEntry) -> Iterator[str]:
    places = {"url": entry.url, "command": entry.command, "the working directory": entry.working_dir}
    places |= {f"args[{index}]": arg for index, arg in enumerate(entry.args)}
    places |= {f"env.{name}": value for name, value in entry.env.items() if isinstance(value, str)}
    for place, text in places.items():
        if found := _LAPTOP_ONLY.search(text or ""):
            yield f"{place} has {found[0]}, which means something only on your own machine"


def _checked(spec: dict[str, Any]) -> dict[str, Any]:
    try:
        plain = json.dumps(spec, allow_nan=False, ensure_ascii=False).encode()
        return McpServiceSpec.model_validate_json(plain, extra="forbid").manifest()
    except ValidationError as error:
        causes = (f"{'.'.join(map(str, cause['loc']))}: {cause['msg']}" for cause in error.errors())
        raise ClientConfigError("; ".join(causes)) from None
    except (TypeError, ValueError, RecursionError):
        raise ClientConfigError("it has a key given twice, or a value that JSON cannot hold") from None
