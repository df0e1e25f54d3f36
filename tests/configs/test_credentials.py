"""Credentials leave the manifest, ordinary values stay in it, and nothing changes its meaning."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpfleet.api.expand import expand
from mcpfleet.configs.reader import ClientConfigError, read_config

RANDOM = "q7Zk2Xw9Lm4Rt8Vb1Nc6"
UUID = "1234567a-89ab-4def-8123-456789abcdef"
quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def as_the_server_sees_it(server):
    env = {}
    for variable in server.spec.get("env", []):
        name = variable["name"]
        env[name] = expand(variable["value"], env) if "value" in variable else server.secret_values[name]
    return env, [expand(arg, env) for arg in server.spec.get("args", [])]


@pytest.mark.parametrize(
    "settings",
    [
        {"env": {"PGPASSWORD": "hush"}},
        {"env": {"apiKey": "hush"}},
        {"env": {"GITHUB_PAT": "hush"}},
        {"env": {"PIN": 1234567}},
        {"env": {"ANYTHING": RANDOM}},
        {"env": {"ANYTHING": "ghp_hush1hush"}},
        {"env": {"DATABASE_URL": "postgres://app:hush@db/app"}},
        {"env": {"DATABASE_URL": "postgres://${USER}:hush@db/app"}},
        {"env": {"CACHE": "redis://:p@ss/hush@cache:6379"}},
        {"env": {"CONNECTION": "Server=db;User Id=sa;Password=hush;"}},
        {"env": {"HEADERS": '{"Authorization": "Bearer hush", "Version": "1"}'}},
        {"env": {"HOOK": f"https://hooks.example.org/services/T0/{RANDOM}"}},
        {"env": {"T": "hush"}, "args": ["--token", "${T}"]},
        {"args": ["--api-key", "hush"]},
        {"args": ["--auth", "hush"]},
        {"args": ["--auth", "basic:hush"]},
        {"args": ["--key", "hush"]},
        {"args": ["--password=hush hush"]},
        {"args": ["--header", "X-Api-Key: hush"]},
        {"args": ["--config", '{"user":"me","clientSecret":"hush"}']},
        {"args": ["--config", r'"{\"apiKey\":\"hush\"}"']},
        {"args": ["-c", "serve --verbose --token hush --port 1"]},
        {"args": ["-c", "API_TOKEN=hush serve"]},
        {"args": ["git+https://hush@example.org/repo.git"]},
        {"args": [RANDOM]},
        {"args": ["--session", RANDOM]},
        {"args": ["--project-id", "ghp_hush1hush"]},
        {"env": {"MAPS_KEY": "hush-123"}},
        {"env": {"VAULT_SECRET_ID": "1234567a-89ab-4def-8123-456789abcdef"}},
        {"env": {"ANYTHING": "1234567/K7MDeNG/bPxRf9iCY2xq8Lw0+Zk3Vb6Nc"}},
        {"env": {"ANYTHING": "-----BEGIN PRIVATE KEY-----\nhush\n-----END PRIVATE KEY-----"}},
        {"command": "serve --secret hush"},
        {"command": "docker", "args": ["run", "-e", "TOKEN=hush", "image"]},
        {"command": "docker", "args": ["run", "-e", "TOKEN=${T}", "image"], "env": {"T": "hush"}},
        {"command": None, "url": "https://example.org/mcp?v=1&api_key=hush"},
        {"command": None, "url": "https://example.org/mcp?key=hush"},
        {"command": None, "url": "https://me:hush@example.org/mcp"},
        {"command": None, "url": f"https://example.org/s/{RANDOM}/mcp"},
        {"command": None, "url": "https://example.org/1234567a-89ab-4def-8123-456789abcdef/mcp"},
        {"command": None, "url": "https://example.org", "headers": {"Cookie": "a=${A}; b=hush"}},
        {"command": None, "url": "https://example.org", "headers": {"X-Custom": "Bearer hush-hush"}},
        {"command": None, "url": "https://example.org", "auth": "hush"},
    ],
    ids=json.dumps,
)
def test_a_credential_goes_to_the_secret(settings):
    [server] = read_config({"s": {"command": "x"} | settings}).servers
    for text, holds_it in ((repr(server), False), (repr(server.secret_values), True)):
        assert any(secret in text for secret in ("hush", RANDOM, "1234567")) is holds_it


@pytest.mark.parametrize(
    "settings",
    [
        {"env": {"PORT": "8080", "DEBUG": "true", "TZ": "Asia/Shanghai", "MAX_TOKENS": "4096"}},
        {"env": {"AUTH_MODE": "none", "TOKEN_FILE": "/run/token", "USE_AUTH": "yes", "API_KEY": ""}},
        {"env": {"MODEL": "text-embedding-3-small", "AUTHOR": "me", "BASE": "https://auth:8443/v1"}},
        {"env": {"PATH": "/usr/bin:/bin", "CLASS": "com.example.HttpServerFactory2"}},
        {"args": ["-y", "@modelcontextprotocol/server-sequentialthinking@2025.7.1", "--no-auth", "stdio"]},
        {"args": ["git+https://example.org/r.git@0f1e2d3c4b5a69788796a5b4c3d2e1f00f1e2d3c"]},
        {"args": ["/tmp/pytest-of-me/pytest-12/test_a_long_name0/server.py", "--key-file", "a.pem"]},
        {
            "args": [
                "--path",
                "exports/Q3Report2025Final notes",
                "Q3Report2025FinalDraft2",
                "Basic information",
            ]
        },
        {"args": ["--session", "main", "--sort-key", "name", "--dedupe-key=user_id", "--session=run-2"]},
        {
            "args": [
                "--project-id",
                UUID,
                f"--tenant={UUID}",
                UUID,
                "--folder-id",
                RANDOM,
                f"--commit={RANDOM}",
            ]
        },
        {"args": ["--auth", "none", "--key", "name", "--auth=OAuth", "-c", "serve --proxy-auth basic"]},
        {"env": {"AUTH": "off", "MCP_AUTHENTICATION": "oauth2"}},
        {"command": None, "url": "https://example.org/mcp?auth=none&key=id"},
        {"args": ["--token-budget", "4096", "--bypass", "cache", f"data/{RANDOM}.csv"]},
        {
            "env": {
                "JIRA_PROJECT_KEY": "OPS",
                "AZURE_CLIENT_ID": UUID,
                "GOOGLE_CREDENTIALS": "/etc/g/key.json",
            }
        },
        {"command": None, "url": f"https://example.org/mcp?project_id={UUID}&sort_key=name"},
        {"args": ["/var/folders/zz/zyxvpxvq6csfxvn_n00000sm00006d/T/server.py"]},
        {"command": None, "url": "https://a1b2c3d4e5f6g7h8.example.org:8443/@me/mcp?tools=a,b"},
    ],
    ids=json.dumps,
)
def test_an_ordinary_value_stays_in_the_manifest(settings):
    [server] = read_config({"s": {"command": "x"} | settings}).servers
    assert server.secret_values == {}


def test_a_password_that_reads_like_a_mode_goes_to_the_secret():
    [server] = read_config({"s": {"command": "x", "args": ["--password", "basic", "--api-key=name"]}}).servers
    assert sorted(server.secret_values.values()) == ["basic", "name"]


PIECES = ["$", "$$", "$(x)", "(", ")", "--token", "key=", "Bearer ", "a://u:p@h", '"', "\\", " ", "é", RANDOM]
texts = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)


@quick
@given(st.lists(texts, max_size=4), st.dictionaries(st.sampled_from(["A", "TOKEN", "ARGS_0"]), texts))
def test_the_server_gets_exactly_the_values_of_the_file(args, env):
    [server] = read_config({"s": {"command": "x", "args": args, "env": env}}).servers
    seen_env, seen_args = as_the_server_sees_it(server)
    assert seen_args == args
    assert {name: value for name, value in seen_env.items() if not name.startswith("MCPFLEET_SECRET_")} == env


def test_a_moved_value_sets_no_variable_that_a_program_reads():
    args = ["--path", "ghp_hush1hush", "--home", "${HOME}", "--node-options=${NODE_OPTIONS}", "--pwd", "hush"]
    environ = {"HOME": "/home/me", "NODE_OPTIONS": "-x"}
    [server] = read_config({"s": {"command": "x", "args": args}}, environ).servers
    seen_env, seen_args = as_the_server_sees_it(server)
    assert seen_args == [
        "--path",
        "ghp_hush1hush",
        "--home",
        "/home/me",
        "--node-options=-x",
        "--pwd",
        "hush",
    ]
    assert [name.startswith("MCPFLEET_SECRET_") for name in seen_env] == [True] * 4


@pytest.mark.parametrize("password", ["Tr0ub4-$DOR-x", "$UP3R-x", "x!$DOR", "a=$NOT_SET", "pa$sword"])
def test_a_dollar_sign_in_a_password_is_no_placeholder(password):
    env = {"DB_PASSWORD": password, "DB": f"postgres://u:{password}@db/x"}
    config = {"s": {"command": "x", "args": ["--password", password], "env": env}}
    [server] = read_config(config, {"DOR": "unrelated"}).servers
    seen_env, seen_args = as_the_server_sees_it(server)
    assert (seen_args[1], {name: seen_env[name] for name in env}) == (password, env)
    assert password not in json.dumps(server.spec)


@pytest.mark.parametrize(
    "sample",
    [
        "<YOUR_TOKEN>",
        "YOUR_API_KEY_HERE",
        "your-api-key",
        "<token>",
        "ghp_xxxxxxxxxxxx",
        "sk-...",
        "REPLACE_ME",
    ],
)
def test_a_readmes_sample_is_a_missing_value(sample):
    env = {"API_KEY": sample, "DB": f"postgres://u:{sample}@db/x"}
    local = {"command": "x", "args": [f"--token={sample}"], "env": env}
    remote = {"url": f"https://a?key={sample}", "headers": {"Authorization": f"Bearer {sample}"}}
    local, remote = read_config({"local": local, "remote": remote}).servers
    assert (len(local.missing), len(remote.missing), local.secret_values, remote.secret_values) == (
        3,
        2,
        {},
        {},
    )
    assert sample not in json.dumps([local.spec, remote.spec])
    assert "API_KEY needs a value (env.API_KEY): the file has only sample text for it" in local.notes


KEYS = """mcpServers servers mcp name url command args env headers type transport timeout timeouts tools
    disabled cwd auth port image metadata health env_vars path valueFrom secretKeyRef call allow serviceRef"""
WORDS = ["docker", "run", "-e", "cmd", "/c", "npx", "mcp-remote", "--header", "https://a", "${A}", "''", "1s"]
data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(WORDS) | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=5) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
    max_leaves=10,
)
servers = st.builds(
    lambda target, rest: target | rest,
    st.sampled_from([{"url": "https://a"}, *({"command": word} for word in WORDS)]),
    st.dictionaries(st.sampled_from(KEYS.split()), data | st.lists(st.sampled_from(WORDS)), max_size=2),
)


@quick
@given(servers)
def test_any_server_is_either_read_or_reported(server):
    config = read_config(json.dumps({"mcpServers": {"s": server}}))
    assert len(config.servers) + len(config.errors) == 1


@quick
@given(data.map(json.dumps) | st.text('{}[]",:/*\\ a=\n#') | st.binary())
def test_any_content_is_either_read_or_refused(content):
    with contextlib.suppress(ClientConfigError):
        config = read_config(content)
        assert config.servers or config.errors
