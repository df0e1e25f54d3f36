"""Removes the programs that only a desktop needs around a server: cmd, mcp-remote and docker."""

import re
import shlex
from collections.abc import Iterator
from pathlib import PureWindowsPath

from mcpfleet.configs.entry import ClientEntry
from mcpfleet.configs.syntax import ClientConfigError

# Every other option of `docker run` takes a value.
_DOCKER_SWITCH = re.compile(
    r"-[itdqP]+|--(rm|interactive|tty|detach|init|privileged|read-only|quiet|publish-all|no-healthcheck"
    r"|oom-kill-disable|sig-proxy|disable-content-trust|use-api-socket)"
)
_DOCKER_NOTES = {
    ("-v", "--volume", "--mount", "--volumes-from"): "a Pod cannot see this machine's files; "
    "add a volume in podTemplate",
    ("--network", "--net", "--add-host"): "a Pod has its own network, and cannot reach this machine's",
    ("--env-file",): "put that file in a Secret, and name it in envFrom",
}


def program(command: str | None) -> str:
    """npx, for C:\\nodejs\\npx.cmd and /usr/bin/npx alike."""
    return re.sub(r"\.(exe|cmd|bat)$", "", PureWindowsPath(command or "").name.lower())


def unwrap(entry: ClientEntry) -> None:
    _split_command(entry)
    if program(entry.command) == "cmd":
        _unwrap_cmd(entry)
    if re.fullmatch(r"(?i)(npx|uvx|npm|node|uv|python)\.(cmd|exe)", entry.command or ""):
        entry.command = program(entry.command)
    if program(entry.command) in ("npx", "bunx", "pnpx", "pnpm", "mcp-remote"):
        _unwrap_mcp_remote(entry)
    elif program(entry.command) in ("docker", "podman") and entry.args[:1] == ["run"]:
        _unwrap_docker(entry)


def _split_command(entry: ClientEntry) -> None:
    """Some clients take a whole command line. A path may hold spaces, so it ends at the first option."""
    line = entry.command or ""
    if re.match(r"[^/\\\s]*\s|[\"']", line):
        words = _words(line)
    elif option := re.search(r"\s-", line):
        words = [line[: option.start()].rstrip(), *_words(line[option.start() :])]
    else:
        return
    entry.command, *entry.args = words + entry.args


def _words(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""  # Backslashes are Windows paths.
    try:
        return list(lexer)
    except ValueError:
        raise ClientConfigError("command has a quote that is never closed") from None


def _unwrap_cmd(entry: ClientEntry) -> None:
    switches = [arg.lower() for arg in entry.args[:-1]]
    if "/c" in switches:
        entry.command, *entry.args = entry.args[switches.index("/c") + 1 :]
        _split_command(entry)


def _unwrap_mcp_remote(entry: ClientEntry) -> None:
    words = [program(entry.command), *entry.args]
    start = next((at for at, word in enumerate(words) if re.fullmatch("mcp-remote(@.*)?", word)), None)
    if start is None:
        return
    rest = iter(words[start + 1 :])
    for word in rest:
        flag, _, inline = word.partition("=")
        if flag == "--header":
            name, colon, value = (inline or next(rest, "")).partition(":")
            if not colon:
                raise ClientConfigError("mcp-remote's --header must be Name:value")
            entry.headers[name.strip()] = value.strip()
        elif flag == "--transport":
            entry.transport = {"sse-only": "sse", "http-only": "streamable-http"}.get(
                inline or next(rest, "")
            )
        elif flag.startswith("--") and flag not in ("--allow-http", "--debug", "--silent"):
            entry.notes.append(f"dropped mcp-remote's {flag}")
        elif re.match(r"(?i)https?://|\$", word):
            entry.url = entry.url or word
    if not entry.url:
        raise ClientConfigError("mcp-remote is given no URL")
    entry.command, entry.args = None, []


def _unwrap_docker(entry: ClientEntry) -> None:
    outer_env, entry.env = entry.env, {}
    entry.command = entry.working_dir = None
    rest = iter(entry.args[1:])
    for word in rest:
        if not word.startswith("-"):
            entry.image, entry.args = word, list(rest)
            break
        if _DOCKER_SWITCH.fullmatch(word.partition("=")[0]):
            continue
        flag, value = _docker_option(word, rest)
        if flag in ("-e", "--env"):
            name, equals, given = value.partition("=")
            passed_on = re.fullmatch(r"\$\{?(\w+)\}?", given if equals else f"${name}")
            entry.env[name] = outer_env.get(
                passed_on[1] if passed_on else "", given if equals else f"${{{name}}}"
            )
        elif flag in ("-w", "--workdir"):
            entry.working_dir = value
        elif flag == "--entrypoint":
            entry.command = value or None
        elif flag not in ("--name", "--pull"):
            advice = next((text for flags, text in _DOCKER_NOTES.items() if flag in flags), "see podTemplate")
            entry.notes.append(f"dropped docker's {flag}: {advice}")
    else:
        raise ClientConfigError("docker run names no image")
    in_args = set(re.findall(r"\$\{?(\w+)", " ".join(entry.args)))
    entry.env = {name: value for name, value in outer_env.items() if name in in_args} | entry.env
    if unused := [name for name in outer_env if name not in entry.env]:
        entry.notes.append(f"dropped env {', '.join(unused)}: no -e passes it to the container by that name")


def _docker_option(word: str, rest: Iterator[str]) -> tuple[str, str]:
    """Reads `--env=A`, `--env A`, `-e A`, `-eA` and `-ie A`."""
    if word.startswith("--"):
        flag, equals, value = word.partition("=")
        return flag, value if equals else next(rest, "")
    short = word[1:].lstrip("itdqP")
    return f"-{short[:1]}", short[1:].lstrip("= ") or next(rest, "")
