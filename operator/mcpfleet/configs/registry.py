"""Rewrites the MCP registry's server.json as a client's entry for one fixed version of the server."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from mcpfleet.api.credentials import is_credential_name
from mcpfleet.configs.entry import ClientSettings, as_text, fold
from mcpfleet.configs.syntax import ClientConfigError

_RUNNERS = {"npm": "npx", "pypi": "uvx", "oci": "docker", "docker": "docker"}
_PUBLIC_REGISTRY = re.compile(r"https://(registry\.npmjs\.org|pypi\.org|docker\.io)/?")
_EXACT_VERSION = re.compile(r"(?!.*\.[xX]\b)v?\d[\w.+!-]*")
_GENERIC_NAME = re.compile(r"(?i)(mcp|server|remote|[-_])*")


@dataclass
class RegistryServer:
    """A server.json in the terms of a client's config."""

    settings: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The values that the user must give, as VS Code's `inputs` describes them."""
    notes: list[str] = field(default_factory=list)
    optional_credentials: dict[str, str] = field(default_factory=dict)


def left_out(credential: str) -> str:
    return f"left out the optional credential {credential}: add it if the server needs it"


def is_server_json(document: Any) -> bool:
    return (
        isinstance(document, Mapping)
        and isinstance(document.get("name"), str)
        and not document.keys() & {"command", "url", "mcpServers"}
        and (
            "packages" in document or "remotes" in document or "server.schema" in str(document.get("$schema"))
        )
    )


def short_name(document: Mapping[str, Any]) -> str:
    """weather for io.github.acme/weather, and acme for com.acme/mcp."""
    publisher, _, name = str(document["name"]).strip().rpartition("/")
    return publisher.rpartition(".")[2] if publisher and _GENERIC_NAME.fullmatch(name) else name


def read_server_json(document: Mapping[str, Any]) -> RegistryServer:
    """A package wins over a remote server, because only a package's version can be fixed."""
    top, server = ClientSettings(document), RegistryServer()
    version = _version(top) or _version(ClientSettings(top.table("versionDetail")))
    packages, remotes = list(_objects(top, "packages")), list(_objects(top, "remotes"))
    kinds = [fold(package.text("registryType", "registryName") or "unknown") for package in packages]
    runnable = [(kind, package) for kind, package in zip(kinds, packages, strict=True) if kind in _RUNNERS]
    if runnable:
        used = f"its {runnable[0][0]} package"
        _read_package(*runnable[0], version, server)
    elif remotes:
        used = "its remote server, whose version cannot be fixed"
        _read_endpoint(min(remotes, key=lambda remote: remote.peek("type") == "sse"), server)
    else:
        offered = f" (it has {', '.join(kinds)})" if kinds else ""
        raise ClientConfigError(f"it has no npm, PyPI or OCI package{offered}, and no remote server")
    if len(packages) + len(remotes) > 1:
        server.notes.append(f"of its {len(packages) + len(remotes)} packages and remotes, used {used}")
    origin = {"name": document["name"]} | ({"version": version} if version else {})
    server.settings |= {
        "displayName": top.text("title"),
        "description": top.text("description"),
        "metadata": {"registry": origin},
    }
    return server


def _read_package(kind: str, package: ClientSettings, version: str | None, server: RegistryServer) -> None:
    identifier, runner = package.text("identifier", "name"), _RUNNERS[kind]
    if not identifier or identifier.startswith("-"):
        raise ClientConfigError("its package has no identifier")
    own_version = _version(package)
    version = own_version if own_version and _EXACT_VERSION.fullmatch(own_version) else version
    base = package.text("registryBaseUrl")
    private = base if base and not _PUBLIC_REGISTRY.fullmatch(base) else None
    options = list(_arguments(package, "runtimeArguments", server))
    env = _named_values(package, "environmentVariables", server)
    if runner == "docker":
        options = [word for word in options if word != "run"]
        options = ["run", *options, *(f"--env={name}" for name in env), _image(identifier, version, private)]
    else:
        pinned = f"{identifier}{'@' if runner == 'npx' else '=='}{_exact(version)}"
        # With `--from NAME` or `-p NAME`, the options name the package and then its program.
        names_it = re.compile(rf"(--[\w-]+=)?{re.escape(identifier)}(\[.*\])?((@|==).*)?")
        at = next((at for at, word in enumerate(options) if names_it.fullmatch(word)), None)
        if at is None:
            options.append(pinned)
        elif match := names_it.fullmatch(options[at]):
            options[at] = (match[1] or "") + pinned.replace(identifier, identifier + (match[2] or ""), 1)
            options += [identifier] if at == len(options) - 1 and "--from" in options[-2:] else []
        if runner == "npx" and not {"-y", "--yes"} & set(options):
            options.insert(0, "-y")
        if private:
            options.insert(0, f"--registry={private}" if runner == "npx" else f"--default-index={private}")
    args = [*options, *_arguments(package, "packageArguments", server)]
    server.settings |= {"command": runner, "args": args, "env": env}
    transport = ClientSettings(package.table("transport"))
    if transport.peek("type") not in (None, "stdio"):
        _read_endpoint(transport, server)
        _listen_on(server.settings.pop("url"), server)


def _listen_on(url: str, server: RegistryServer) -> None:
    """Sets the port and path of a package that serves HTTP itself."""

    def default(match: re.Match[str]) -> str:
        return str(server.inputs.get(match[1], {}).get("default") or "")

    try:
        parts = urlsplit(re.sub(r"(?:\$\{input:|\{)([^{}]+)\}", default, url))
        port = parts.port
    except ValueError:
        port = None
    if not port:
        raise ClientConfigError("its package serves HTTP on a port that the file does not give")
    server.settings |= {"port": port, "path": parts.path or "/"}
    server.notes.append("the server must listen on every address of its Pod, not only on localhost")


def _read_endpoint(remote: ClientSettings, server: RegistryServer) -> None:
    url = _with_variables(remote.text("url") or "", remote, server)
    headers = _named_values(remote, "headers", server)
    server.settings |= {"url": url, "type": remote.text("type", "transportType"), "headers": headers}


def _version(settings: ClientSettings) -> str | None:
    value = settings.take("version")[1]
    return None if value is None else as_text("version", value).strip()


def _exact(version: str | None) -> str:
    if not version or not _EXACT_VERSION.fullmatch(version):
        raise ClientConfigError("its package has no exact version: write one, such as 1.2.3, in the file")
    return version


def _image(identifier: str, version: str | None, registry: str | None) -> str:
    image = identifier.removesuffix(":latest")
    if registry and "." not in image.partition("/")[0]:
        image = f"{registry.partition('://')[2].rstrip('/')}/{image}"
    return image if re.search(r"[:@][^/]+$", image) else f"{image}:{_exact(version)}"


def _arguments(package: ClientSettings, key: str, server: RegistryServer) -> Iterator[str]:
    for number, argument in enumerate(_objects(package, key), start=1):
        kind = fold(argument.text("type") or "")
        if kind not in ("named", "positional"):
            raise ClientConfigError(f'the type of {key}[{number - 1}] must be "named" or "positional"')
        flag = argument.text("name") if kind == "named" else None
        name = (flag or argument.text("valueHint", "name") or f"argument-{number}").lstrip("-")
        takes_no_value = argument.peek("format") == "boolean" or not any(
            argument.peek(it) is not None
            for it in ("value", "default", "format", "valueHint", "isSecret", "description", "choices")
        )
        if flag:
            flag = flag if flag.startswith("-") else f"--{flag}"
        if flag and takes_no_value and argument.peek("value") is None:
            default = as_text("default", argument.peek("default") or False).lower()
            is_described = argument.peek("format") == "boolean" and not argument.peek("isRequired")
            yield from [flag] if default == "true" or not is_described else []
        elif (value := _value(name, argument, server, f"${{input:{name}}}")) is not None:
            yield from [flag, value] if flag else [value]


def _named_values(holder: ClientSettings, key: str, server: RegistryServer) -> dict[str, str]:
    """Environment variables or headers. A variable is read from the user's environment by its own name."""
    values = {}
    for item in _objects(holder, key):
        if not (name := item.text("name")):
            raise ClientConfigError(f"an entry of {key} has no name")
        is_variable = key != "headers" and re.fullmatch(r"\w+", name)
        placeholder = f"${{{name}}}" if is_variable else f"${{input:{name}}}"
        if (value := _value(name, item, server, placeholder)) is not None:
            values[name] = value
    return values


def _value(name: str, item: ClientSettings, server: RegistryServer, placeholder: str) -> str | None:
    """The fixed value, the default, or `placeholder`. None leaves out an optional setting."""
    declared = _declare(name, item, server)
    if (value := item.take("value")[1]) is not None:
        declared["default"] = text = _with_variables(as_text(name, value), item, server)
        return text
    if declared["default"] is not None:
        return f"${{input:{name}}}"
    if item.flag("isRequired"):
        return placeholder
    if declared["password"] or is_credential_name(name):
        server.notes.append(left_out(name))
        if placeholder == f"${{{name}}}":
            server.optional_credentials[name] = str(declared["description"] or "")
    else:
        server.notes.append(f"left out the optional setting {name}")
    return None


def _with_variables(text: str, item: ClientSettings, server: RegistryServer) -> str:
    """Turns each {name} into an input."""
    for name, variable in item.table("variables").items():
        _declare(name, ClientSettings(variable if isinstance(variable, Mapping) else {}), server)
    return re.sub(r"(?<![${])\{([\w.-]+)\}", r"${input:\1}", text)


def _declare(name: str, item: ClientSettings, server: RegistryServer) -> dict[str, Any]:
    default = item.peek("default") if item.peek("default") is not None else item.peek("value")
    declared = {
        "description": item.peek("description"),
        "default": default,
        "password": item.flag("isSecret"),
    }
    server.inputs[name] = declared
    return declared


def _objects(holder: ClientSettings, key: str) -> Iterator[ClientSettings]:
    items = holder.take(key)[1] or []
    if not isinstance(items, list | tuple) or not all(isinstance(item, Mapping) for item in items):
        raise ClientConfigError(f"{key} must be a list of objects")
    return map(ClientSettings, items)
