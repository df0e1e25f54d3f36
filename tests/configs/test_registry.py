"""The MCP registry's server.json becomes a service that runs one fixed version."""

import pytest

from mcpfleet.configs.reader import read_config
from tests.configs.test_formats import SAMPLES, from_secret


def read(**members):
    return read_config({"name": "org.example/s", "version": "1.2.3"} | members)


def test_the_sample():
    [server] = read_config(SAMPLES / "server.json", {"LEDGER_KEY": "hush"}).servers
    assert server.name == "ledger"
    assert server.spec == {
        "displayName": "Ledger",
        "description": "Reads a ledger",
        "metadata": {"registry": {"name": "org.example/ledger", "version": "2.0.0"}},
        "command": "npx",
        "args": [
            "-y",
            "@example/ledger@2.0.1",
            "serve",
            "--currency",
            "EUR",
            "--book",
            "$(MCPFLEET_SECRET_BOOK)",
        ],
        "env": [
            from_secret("MCPFLEET_SECRET_BOOK", "ledger-credentials"),
            from_secret("LEDGER_KEY", "ledger-credentials"),
            {"name": "LOG_LEVEL", "value": "info"},
        ],
    }
    assert (server.secret_values, server.missing) == ({"LEDGER_KEY": "hush"}, ["MCPFLEET_SECRET_BOOK"])
    assert "left out the optional setting year" in server.notes
    assert "The book to open" in server.notes[-1]


FROM = [{"type": "named", "name": "--from", "value": "a[mcp]"}, {"type": "positional", "value": "a-mcp"}]
HTTP = {"type": "streamable-http", "url": "http://localhost:{port}/rpc"}
PORT = [{"type": "named", "name": "--port", "default": "8123"}]


@pytest.mark.parametrize(
    ("package", "expected"),
    [
        ({"registry_type": "pypi", "version": "latest"}, {"command": "uvx", "args": ["a==1.2.3"]}),
        (
            {"registryType": "pypi", "runtimeArguments": FROM},
            {"command": "uvx", "args": ["--from", "a[mcp]==1.2.3", "a-mcp"]},
        ),
        (
            {"registryType": "npm", "version": "^1.0", "registryBaseUrl": "https://npm.example.org"},
            {"command": "npx", "args": ["--registry=https://npm.example.org", "-y", "a@1.2.3"]},
        ),
        ({"registryType": "oci", "registryBaseUrl": "https://example.org"}, {"image": "example.org/a:1.2.3"}),
        ({"registryType": "oci", "identifier": "example.org:5000/a:7"}, {"image": "example.org:5000/a:7"}),
        (
            {
                "registryType": "oci",
                "identifier": "a:latest",
                "environmentVariables": [{"name": "A", "value": "b"}],
            },
            {"image": "a:1.2.3", "env": [{"name": "A", "value": "b"}]},
        ),
        (
            {"registryType": "oci", "transport": HTTP, "packageArguments": PORT},
            {"image": "a:1.2.3", "args": ["--port", "8123"], "port": 8123, "path": "/rpc"}
            | {"transport": "streamable-http"},
        ),
    ],
)
def test_packages(package, expected):
    [server] = read(packages=[{"identifier": "a"} | package]).servers
    assert {key: value for key, value in server.spec.items() if key != "metadata"} == expected


def test_a_remote_server_as_the_registrys_api_lists_it():
    header = {"name": "Authorization", "value": "Bearer {key}", "variables": {"key": {"isSecret": True}}}
    remote = {"type": "streamable-http", "url": "https://{region}.example.org/mcp", "headers": [header]}
    remotes = [{"type": "sse", "url": "https://a"}, remote | {"variables": {"region": {"default": "eu"}}}]
    listed = {"name": "org.example/mcp", "packages": [{"registryType": "mcpb"}], "remotes": remotes}
    [server] = read_config({"servers": [{"server": listed, "_meta": {}}]}).servers
    assert (server.name, server.spec["url"]) == ("example", "https://eu.example.org/mcp")
    assert (server.spec["headers"], server.missing) == ({"Authorization": "Bearer $(KEY)"}, ["KEY"])


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"packages": [{"registryType": "nuget"}]}, "no npm, PyPI or OCI package (it has nuget)"),
        ({"packages": [{"registryType": "npm", "identifier": "a"}], "version": "latest"}, "no exact version"),
        ({"packages": [{"registryType": "npm", "identifier": "a", "transport": HTTP}]}, "port"),
        ({"packages": [{"registryType": "npm", "identifier": "a", "packageArguments": [{}]}]}, '"named" or'),
        ({"packages": "a"}, "packages must be a list"),
    ],
)
def test_what_cannot_run_says_why(members, cause):
    assert cause in read(**members).errors["s"]
