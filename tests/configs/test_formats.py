"""Every client's spelling gives the spec that it means."""

import json
from pathlib import Path

import pytest

from mcpfleet.configs.reader import ClientConfigError, read_config

SAMPLES = Path(__file__).with_name("samples")
URL = "https://example.org/mcp"


def read_one(settings, environ=None):
    config = read_config({"mcpServers": {"s": settings}}, environ)
    assert not config.errors
    return config.servers[0]


def from_secret(name, secret="s-credentials"):
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name}}}


def test_editor_sample():
    maps, journal = read_config(SAMPLES / "editor.jsonc").servers
    assert maps.spec == {
        "url": "https://maps.example.org/mcp",
        "transport": "streamable-http",
        "headers": {"X-Api-Key": "$(MAPS_KEY)", "X-Retries": "3"},
        "env": [from_secret("MAPS_KEY", maps.secret_name)],
    }
    assert maps.missing == ["MAPS_KEY"]
    assert maps.manifest("my_agent")["metadata"]["annotations"] == {
        "mcpfleet.dev/name": "Café Maps",
        "mcpfleet.dev/agent": "my_agent",
    }
    assert journal.spec["args"] == ["journal-server", "--pages", "40"]
    assert [each["value"] for each in journal.spec["env"]] == ["false", "y", "1e3"]
    assert "workingDir" not in journal.spec
    assert "working directory" in journal.notes[0]


def test_desktop_sample():
    photos, tickets, farm, stock = read_config(SAMPLES / "desktop.json").servers
    assert photos.spec == {"command": "npx", "args": ["-y", "photo-server", "D:\\Pictures"]}
    assert ["args[2]" in photos.notes[0], "autoApprove" in photos.notes[1]] == [True, True]
    assert tickets.spec == {
        "url": "https://tickets.example.org/sse",
        "headers": {"Authorization": "Bearer $(T)"},
        "env": [from_secret("T", "tickets-credentials")],
    }
    assert tickets.secret_values == {"T": "hush-one"}
    assert farm.spec == {
        "image": "example.org/farm:3",
        "args": ["serve"],
        "env": [from_secret("FARM_TOKEN", farm.secret_name)],
    }
    assert "-v" in farm.notes[0]
    assert stock.spec["suspend"] is True
    assert stock.spec["args"][1] == "mysql://stock:$(MCPFLEET_SECRET_ARGS_1)@db.example.org/stock"
    assert "hush" not in repr([photos, tickets, farm, stock])


def test_toml_sample():
    handbook, units = read_config(SAMPLES / "config.toml", {"TENANT": "blue"}).servers
    assert handbook.spec["headers"] == {
        "X-Region": "eu",
        "X-Tenant": "$(TENANT)",
        "Authorization": "Bearer $(HANDBOOK_TOKEN)",
    }
    assert (handbook.secret_values, handbook.missing) == ({"TENANT": "blue"}, ["HANDBOOK_TOKEN"])
    assert handbook.spec["timeouts"] == {"call": "1m30s"}
    assert handbook.spec["tools"] == {"allow": ["search", "read"]}
    assert units.spec["env"] == [from_secret("UNITS_LOCALE", "units-credentials")]
    assert (units.spec["suspend"], units.spec["timeouts"]) == (True, {"startup": "20s"})


@pytest.mark.parametrize(
    "document",
    [
        {"mcpServers": {"s": {"url": URL}}, "mcp": {"allowed": ["s"]}},
        {"servers": {"s": {"serverUrl": URL}}, "inputs": []},
        {"mcp": {"servers": {"s": {"baseUrl": URL, "isActive": True}}}},
        {"mcp": {"s": {"type": "remote", "url": URL, "enabled": True}}, "$schema": "x"},
        {"context_servers": {"s": {"url": URL}}},
        {"s": {"endpoint": URL}, "//": "a comment"},
        {"name": "s", "url": URL},
        {"name": "s", "transport": {"url": URL}},
        [{"name": "s", "url": URL}],
    ],
)
def test_every_root(document):
    config = read_config(json.dumps(document))
    assert ([(each.name, each.spec) for each in config.servers], config.errors) == ([("s", {"url": URL})], {})


@pytest.mark.parametrize("name", ["servers", "mcp", "command", "url", "name"])
def test_a_server_may_be_named_like_a_key(name):
    assert [each.name for each in read_config({name: {"url": URL}}).servers] == [name]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"httpUrl": URL, "url": "https://old.example.org"}, {"url": URL, "transport": "streamable-http"}),
        ({"url": URL, "type": "streamableHttp"}, {"url": URL, "transport": "streamable-http"}),
        ({"url": URL, "transportType": "sse"}, {"url": URL, "transport": "sse"}),
        ({"url": URL, "isActive": False, "command": "", "args": []}, {"url": URL, "suspend": True}),
        ({"baseUrl": URL, "name": "Maps"}, {"url": URL, "displayName": "Maps"}),
        ({"url": URL, "headers": {"A": "b\xa0c"}}, {"url": URL, "headers": {"A": "b c"}}),
        ({"url": URL, "port": 443, "path": "/mcp"}, {"url": URL}),
        ({"command": "x", "auth": "oauth"}, {"command": "x"}),
        ({"url": URL, "timeout": 1800, "autoApprove": []}, {"url": URL, "timeouts": {"call": "30m"}}),
        ({"url": URL, "timeout": 500, "trust": True}, {"url": URL, "timeouts": {"call": "500ms"}}),
        ({"url": URL, "timeout": 30000}, {"url": URL, "timeouts": {"call": "30s"}}),
        ({"url": URL, "timeout": 30}, {"url": URL, "timeouts": {"call": "30s"}}),
        (
            {"url": URL, "includeTools": [], "excludeTools": ["b"]},
            {"url": URL, "tools": {"allow": [], "deny": ["b"]}},
        ),
        (
            {"command": "x", "working_dir": "/w", "keep_alive": False, "metadata": {"team": "geo"}},
            {"command": "x", "workingDir": "/w", "keepAlive": False, "metadata": {"team": "geo"}},
        ),
        ({"type": "local", "command": ["bun", "x", "y"]}, {"command": "bun", "args": ["x", "y"]}),
        ({"command": {"path": "node", "args": ["a.js"]}}, {"command": "node", "args": ["a.js"]}),
        ({"command": "npx -y 'a b'", "args": ["c"]}, {"command": "npx", "args": ["-y", "a b", "c"]}),
        ({"command": "C:\\Program Files\\x.exe"}, {"command": "C:\\Program Files\\x.exe"}),
        (
            {"command": "CMD.EXE", "args": ["/d", "/C", "npx.cmd -y a"]},
            {"command": "npx", "args": ["-y", "a"]},
        ),
        (
            {"command": "sh", "args": ["-c", "x $HOME $(id)"]},
            {"command": "sh", "args": ["-c", "x $HOME $$(id)"]},
        ),
        (
            {"command": "npx", "args": ["-y", "mcp-remote@0.1", URL, "3334", "--transport", "sse-only"]},
            {"url": URL, "transport": "sse"},
        ),
        (
            {"command": "podman", "args": ["run", "-ie", "A=1", "--entrypoint=go", "-w", "/w", "img", "-e"]},
            {"image": "img", "command": "go", "args": ["-e"], "workingDir": "/w"}
            | {"env": [{"name": "A", "value": "1"}]},
        ),
    ],
)
def test_settings(settings, expected):
    assert read_one(settings).spec == expected


@pytest.mark.parametrize("placeholder", ["${V_1}", "${env:V_1}", "{env:V_1}", "$V_1", "${V_1:-other}"])
def test_placeholders_become_secret_references(placeholder):
    server = read_one(
        {"command": "x", "args": [f"--at={placeholder}"], "env": {"A": placeholder}}, {"V_1": "v"}
    )
    assert server.spec["args"] == ["--at=$(MCPFLEET_SECRET_V_1)"]
    assert server.spec["env"] == [from_secret("MCPFLEET_SECRET_V_1"), from_secret("A")]
    assert server.secret_values == {"MCPFLEET_SECRET_V_1": "v", "A": "v"}


def test_an_unset_placeholder_takes_its_default():
    assert read_one({"url": "${BASE:-https://example.org}/mcp"}).secret_values == {
        "BASE": "https://example.org"
    }


def test_references_to_existing_secrets_read_back():
    reference = {"secretKeyRef": {"name": "mine", "key": "k"}}
    server = read_one({"url": URL, "headers": {"Authorization": "Bearer $(T)"}, "env": {"T": reference}})
    assert server.spec["headers"] == {"Authorization": "Bearer $(T)"}
    assert (server.spec["env"], server.credentials) == ([{"name": "T", "valueFrom": reference}], {})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('{"source": "extension", "settings": {}}', "nothing to connect to or run"),
        ('{"url": "example.org"}', "must start with http"),
        ('{"url": "wss://example.org", "type": "ws"}', "transport is not supported"),
        ('{"url": "https://a", "command": "b"}', "both a URL and a command"),
        ('{"url": "https://a", "url": "https://b"}', "url is given twice"),
        ('{"url": "https://a", "headers": {"A": "b\\u0000"}}', "no control characters"),
        ('{"command": "a", "args": "-y b"}', "args must be a list"),
        ('{"command": "a", "env": {"A": [1]}}', "env.A must be a string"),
        ('{"command": "TOKEN=hush a"}', "variables to env"),
        ('{"command": "docker", "args": ["run", "-i"]}', "names no image"),
        ('{"command": "a", "health": {"intervall": "1s"}}', "health.intervall"),
        ('{"command": "a", "timeouts": {"call": "soon"}}', "timeouts.call"),
        ('"npx"', "is an object"),
    ],
)
def test_a_bad_server_is_named_and_the_others_are_kept(settings, cause):
    config = read_config(f'{{"mcpServers": {{"bad": {settings}, "good": {{"url": "{URL}"}}}}}}')
    assert [each.name for each in config.servers] == ["good"]
    assert cause in config.errors["bad"]
    assert "hush" not in config.errors["bad"]


@pytest.mark.parametrize("sample", sorted(sample.name for sample in SAMPLES.iterdir()))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_files_as_other_systems_save_them(sample, encoding, newline):
    saved = (SAMPLES / sample).read_text(encoding="utf-8").replace("\n", newline).encode(encoding)
    assert read_config(saved) == read_config(SAMPLES / sample)


@pytest.mark.parametrize(
    "pasted",
    [
        '```json\n{"s": {"command": "x", "args": ["a\xa0b"]}}\n```\n',
        '```toml\n[mcp_servers.s]\ncommand = "x"\nargs = ["a\xa0b"]\n```',
        '{\xa0\xa0"s":\xa0{"command": "x",\u3000"args": ["a\xa0b"],\xa0}}',
        '"mcpServers": {"s": {"command": "x", "args": ["a\xa0b"]}}, // add this',
        '  "s": {"command": "x", "args": ["a\xa0b"]}\n',
        "```yaml\nmcpServers:\n\xa0\xa0s:\n\xa0\xa0\xa0\xa0command:\xa0x\n    args: [a\xa0b]\n```",
    ],
)
def test_text_pasted_from_a_web_page(pasted):
    assert [each.spec for each in read_config(pasted).servers] == [{"command": "x", "args": ["a\xa0b"]}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{\n/* two\nlines */ "a": 1\n"b": 2}', "line 4, column 1"),
        ('{\n"cwd": "C:\\Users"}', r"line 2.*write a backslash as"),
        ("{\n\n“a”: 1}", "line 3.*straight quotes"),
        ('[mcp_servers.a]\nurl = "x\n', "TOML.*line 2"),
        ('{\n"caf\xe9": 1}'.encode("latin-1"), "line 2.*UTF-8"),
        ('[mcp_servers.a]\nurl =\xa0"x"', "line 2.*no-break spaces"),
        ('```json\n"a": {\n"b" 1}\n```', "line 3"),
        ("[" * 100_000, "nested too deeply"),
        (" " * (2**24 + 1), "larger than 16 MiB"),
        (" \n", "empty"),
        ('{"theme": "dark"}', "found no servers"),
        (SAMPLES / "absent.json", "cannot read.*absent.json"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unreadable_file_says_where_and_why(content, message):
    with pytest.raises(ClientConfigError, match=message):
        read_config(content)
