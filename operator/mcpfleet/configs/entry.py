"""One server's settings under one set of names, whichever client wrote them."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mcpfleet.configs.syntax import ClientConfigError, Repeated

URL_KEYS = ("httpUrl", "url", "serverUrl", "baseUrl", "endpoint", "uri")


def fold(key: object) -> str:
    """workingDir, working_dir and WorkingDir are one key."""
    return re.sub(r"[-_\s]", "", str(key)).lower()


@dataclass
class ClientEntry:
    """What to connect to or run. The texts still hold their placeholders and credentials."""

    url: str | None = None
    transport: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    command: str | None = None
    args: list[str] = field(default_factory=list)
    image: str | None = None
    working_dir: str | None = None
    env: dict[str, str | Mapping[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def change_texts(self, change: Callable[[str], str]) -> None:
        self.url, self.command, self.image, self.working_dir = (
            text and change(text) for text in (self.url, self.command, self.image, self.working_dir)
        )
        self.args = [change(arg) for arg in self.args]
        self.headers = {name: change(text) for name, text in self.headers.items()}
        self.env = {name: change(it) if isinstance(it, str) else it for name, it in self.env.items()}


class ClientSettings:
    """One server's keys. Each is taken once, with its type checked, so that the rest can be reported."""

    def __init__(self, raw: Mapping[str, Any]) -> None:
        self._left: dict[str, tuple[str, Any]] = {}
        self.add(raw)

    def add(self, raw: Mapping[str, Any]) -> None:
        for key, value in raw.items():
            if value is not None and value != "":
                twice = self._left.get(fold(key), (key, value))[1] != value
                self._left[fold(key)] = (key, Repeated() if twice else value)

    @property
    def unread(self) -> list[str]:
        return [key for key, value in self._left.values() if value not in ([], {})]

    def peek(self, key: str) -> Any:
        return self._left.get(fold(key), (key, None))[1]

    def take(self, *keys: str) -> tuple[str, Any]:
        """The first of `keys` that is set, as the file spells it, and its value."""
        key, value = next((self._left.pop(fold(key)) for key in keys if fold(key) in self._left), ("", None))
        if isinstance(value, Repeated):
            raise ClientConfigError(f"{key} is given twice: keep one")
        return key, value

    def text(self, *keys: str) -> str | None:
        key, value = self.take(*keys)
        if not isinstance(value, str | None):
            raise ClientConfigError(f"{key} must be a string")
        return value and (value.strip() or None)

    def flag(self, *keys: str) -> bool | None:
        key, value = self.take(*keys)
        if value is None:
            return None
        spelled = as_text(key, value).strip().lower()
        if spelled not in ("true", "false", "1", "0", "yes", "no", "on", "off"):
            raise ClientConfigError(f"{key} must be true or false")
        return spelled in ("true", "1", "yes", "on")

    def texts(self, *keys: str) -> list[str] | None:
        key, value = self.take(*keys)
        if value is None:
            return None
        if not isinstance(value, list | tuple):
            raise ClientConfigError(f'{key} must be a list, such as ["a", "b"]')
        return [as_text(f"{key}[{index}]", item) for index, item in enumerate(value)]

    def table(self, *keys: str) -> dict[str, Any]:
        key, value = self.take(*keys)
        if value and not isinstance(value, Mapping):
            raise ClientConfigError(f'{key} must be an object, such as {{"NAME": "value"}}')
        return {str(name).strip(): item for name, item in (value or {}).items() if item is not None}


def as_text(place: str, value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool | int | float):
        return json.dumps(value)
    if isinstance(value, Repeated):
        raise ClientConfigError(f"{place} is given twice: keep one")
    raise ClientConfigError(f"{place} must be a string, a number, true or false")


def read_entry(settings: ClientSettings) -> ClientEntry:
    for nested in ("transport", "command"):  # Continue and older Zed nest these.
        if isinstance(settings.peek(nested), Mapping):
            inner = settings.table(nested)
            settings.add({nested if key == "path" else key: value for key, value in inner.items()})
    if isinstance(options := settings.peek("requestOptions"), Mapping) and "headers" in options:  # Continue
        settings.add(
            {f"requestOptions.{key}": item for key, item in settings.table("requestOptions").items()}
        )
    is_list = isinstance(settings.peek("command"), list | tuple)
    command, *args = (
        (settings.texts("command") or [""]) if is_list else [settings.text("command", "cmd") or ""]
    )
    return ClientEntry(
        transport=_transport(settings),
        url=settings.text(*URL_KEYS),
        headers=_headers(settings),
        command=command or None,
        args=args + (settings.texts("args") or []),
        image=settings.text("image"),
        working_dir=settings.text("cwd", "workingDir", "workingDirectory"),
        env=_env(settings),
    )


def _transport(settings: ClientSettings) -> str | None:
    stated = [settings.text(key) for key in ("transport", "transportType", "type")]
    kind = fold(next(filter(None, stated), "auto"))
    if settings.peek("httpUrl") or kind in ("http", "streamablehttp", "streamable", "httpstream"):
        return "streamable-http"
    if kind == "sse":
        return "sse"
    if kind in ("auto", "stdio", "local", "remote"):
        return None
    raise ClientConfigError("its transport is not supported: use stdio, http or sse")


def _headers(settings: ClientSettings) -> dict[str, str]:
    given = (
        settings.table("http_headers") | settings.table("requestOptions.headers") | settings.table("headers")
    )
    # A no-break space comes from a web page, and no server would take it after "Bearer".
    headers = {
        name: as_text(f"headers.{name}", value).replace("\xa0", " ").strip() for name, value in given.items()
    }
    for name, variable in settings.table("env_http_headers").items():
        headers[name] = f"${{{as_text(f'env_http_headers.{name}', variable)}}}"
    if variable := settings.text("bearer_token_env_var"):
        headers["Authorization"] = f"Bearer ${{{variable}}}"
    if isinstance(auth := settings.peek("auth"), Mapping) and auth.keys() & {"api_key", "token"}:  # mcp-agent
        auth = settings.table("auth")
        given_token = auth.pop("api_key", None) or auth.pop("token", None)
        settings.add({"bearer_token": given_token, "auth": auth or None})
    token_keys = ["bearer_token", "authorization_token"]
    token_keys += ["apiKey"] if isinstance(settings.peek("apiKey"), str) else []  # Continue
    if token := settings.text(*token_keys):
        headers["Authorization"] = f"Bearer {token}"
    if isinstance(settings.peek("auth"), str) and settings.peek("auth") != "oauth":  # fastmcp
        headers["Authorization"] = f"Bearer {settings.text('auth')}"
    return headers


def _env(settings: ClientSettings) -> dict[str, str | Mapping[str, Any]]:
    key, passed_on = settings.take("env_vars", "env_keys")  # Codex and Goose list only the names.
    if not isinstance(passed_on, list | tuple | None):
        raise ClientConfigError(f'{key} must be a list, such as ["A", "B"]')
    names = (as_text(key, it.get("name") if isinstance(it, Mapping) else it) for it in passed_on or ())
    env: dict[str, str | Mapping[str, Any]] = {name: f"${{{name}}}" for name in names}
    for name, value in settings.table("env", "environment", "envs").items():
        is_reference = isinstance(value, Mapping) and value.keys() & {
            "valueFrom",
            "secretKeyRef",
            "configMapKeyRef",
        }
        env[name] = value if is_reference else as_text(f"env.{name}", value)
    return env
