"""What clients write for their own use never blocks a server, in JSON, TOML or YAML."""

import pytest

from mcpfleet.configs.reader import ClientConfigError, read_config
from tests.configs.test_formats import SAMPLES, URL, from_secret, read_one


def test_codex_settings_for_single_tools():
    [clock] = read_config(
        '[mcp_servers.clock]\ncommand = "x"\ndisabled_tools = ["stop"]\n'
        '[mcp_servers.clock.tools.now]\napproval_mode = "approve"\n'
        "[mcp_servers.clock.tools.allow]\nenabled = false\n"
    ).servers
    assert clock.spec == {"command": "x", "tools": {"deny": ["allow", "stop"]}}
    assert clock.notes == ["dropped tools.now.approval_mode: approval prompts belong to a desktop client"]


@pytest.mark.parametrize(
    ("own", "key"),
    [
        ({"tools": [{"name": "cached"}]}, "tools"),
        ({"tools": True}, "tools"),
        ({"auth": {"oauth": True, "redirect_port": 3030}}, "auth.oauth"),
        ({"auth": False}, "auth"),
        ({"metadata": "mine"}, "metadata"),
        ({"description": {"en": "Maps"}}, "description"),
        ({"reconnect": {"enabled": True, "maxAttempts": 3}}, "reconnect.maxAttempts"),
        ({"health": "ok"}, "health"),
        ({"session": {"id": 1}}, "session"),
        ({"timeout": {"startup": 5}}, "timeout"),
        ({"timeout": -1}, "timeout"),
        ({"keepAlive": 30000}, "keepAlive"),
        ({"tls": {"verify": False}}, "tls.verify"),
    ],
    ids=str,
)
def test_a_clients_key_with_one_of_our_names_gives_a_note(own, key):
    server = read_one({"url": URL} | own)
    assert server.spec == {"url": URL}
    assert any(note.startswith(f"dropped {key}: ") for note in server.notes)


@pytest.mark.parametrize("ours", [{"tools": {"denny": ["a"]}}, {"session": "percaller"}])
def test_a_misspelt_restriction_is_not_dropped(ours):
    assert list(read_config({"s": {"url": URL} | ours}).errors) == ["s"]


def test_goose():
    config = read_config(SAMPLES / "goose.yaml")
    tides, charts = config.servers
    assert (config.errors, list(config.skipped)) == ({}, ["developer"])
    assert tides.spec == {
        "command": "uvx",
        "args": ["tides-server", "--api", "1.10", "--country", "NO"],
        "env": [
            from_secret("TIDES_LOCALE", "tides-credentials"),
            {"name": "HARBOUR", "value": "010"},
            from_secret("TIDES_TOKEN", "tides-credentials"),
        ],
        "timeouts": {"call": "20m"},
    }
    assert charts.spec == {
        "url": "https://charts.example.org/mcp",
        "transport": "streamable-http",
        "suspend": True,
    }


CONTINUE = f"""name: My assistant
version: 1.0.0
schema: v1
mcpServers:
  - name: s
    url: {URL}
    requestOptions:
      verifySsl: true
      headers:
        Authorization: Bearer ${{{{ secrets.KEY }}}}
"""
LIBRECHAT = f"""---
version: 1.2.8
shared: &shared {{chatMenu: false}}
mcpServers:
  s:
    <<: *shared
    url: {URL}
    headers: {{Authorization: "Bearer {{{{KEY}}}}"}}
    customUserVars: {{KEY: {{title: Key}}}}
"""
MCP_AGENT = f"""$schema: ../schema.json
mcp:
  servers:
    s: {{url: "{URL}", auth: {{api_key: "${{KEY}}"}}}}
"""
FAST_AGENT = f"""default_model: some-model
mcp:
  servers:
    s:
      url: {URL}
      headers: {{Authorization: "Bearer ${{KEY:other}}"}}
      auth: {{oauth: false}}
"""


@pytest.mark.parametrize("text", [CONTINUE, LIBRECHAT, MCP_AGENT, FAST_AGENT], ids=range(4))
def test_other_yaml_clients(text):
    [server] = read_config(text, {"KEY": "hush"}).servers
    assert server.spec == {
        "url": URL,
        "headers": {"Authorization": "Bearer $(KEY)"},
        "env": [from_secret("KEY")],
    }
    assert server.secret_values == {"KEY": "hush"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mcpServers:\n  s:\n\turl: hush", "line 3: not valid YAML"),
        ("mcpServers:\n  s:\n    url: *hush", "line 3.*put quotes"),
        ("a: 1\n---\nb: 2", "several YAML documents"),
        ("apiVersion: v1\nkind: Secret", "Kubernetes manifest"),
        ("a: &a [*a]", "nested too deeply"),
        (
            "a0: &a0 " + "x" * 9999 + "".join(f"\na{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(40)),
            "aliases",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_bad_yaml_says_why_and_quotes_no_value(text, message):
    with pytest.raises(ClientConfigError, match=message) as refusal:
        read_config(text)
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize(
    "path",
    [
        "${CLAUDE_PLUGIN_ROOT}/a",
        "${CLAUDE_PROJECT_DIR:-.}",
        "./build/main.js",
        "..\\a",
        "dist/a.js",
        "--in=.",
    ],
)
def test_a_local_path_gives_a_note_and_needs_no_secret(path):
    server = read_one({"command": "node", "args": ["-y", "@scope/a", path]})
    assert (server.spec["args"][2], server.credentials) == (path, {})
    [note] = server.notes
    assert note.startswith("args[2] ") and "your own machine" in note


def test_inputs():
    inputs = [
        {"id": "db-url", "description": "Where the orders are", "password": True},
        {"id": "region", "default": "eu"},
        {"id": "pin", "default": "hush", "password": True},
    ]
    env = {"DB_URL": "own", "A": "${input:db-url}", "B": "${input:region}", "C": "${input:pin}"}
    document = {"inputs": inputs, "servers": {"s": {"command": "x", "args": ["${input:db-url}"], "env": env}}}
    [server] = read_config(document, {"DB_URL": "unrelated", "REGION": "unrelated"}).servers
    assert (server.missing, server.secret_values) == (["MCPFLEET_SECRET_DB_URL", "A"], {"C": "hush"})
    assert {"name": "B", "value": "eu"} in server.spec["env"]
    assert "A needs a value ($MCPFLEET_INPUT_DB_URL): Where the orders are" in server.notes

    [server] = read_config(document, {"MCPFLEET_INPUT_DB_URL": "db", "MCPFLEET_INPUT_REGION": "us"}).servers
    assert server.secret_values == {"MCPFLEET_SECRET_DB_URL": "db", "A": "db", "B": "us", "C": "hush"}
