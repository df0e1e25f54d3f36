"""Reading, redacting and printing, with no cluster."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpfleet.api.info import package_name
from mcpfleet.api.redact import redacted
from mcpfleet.apps.cli.output import Table, plain, reveal

KEY = "Zx81LmQ0pXw7Rt5Ya9"


@pytest.mark.parametrize(
    ("line", "package"),
    [
        ("npx -y @modelcontextprotocol/server-memory@latest /data", "@modelcontextprotocol/server-memory"),
        ("npx --registry https://example.com -p pkg@1.2 program", "pkg"),
        (r"C:\node\npx.cmd --yes pkg", "pkg"),
        ("/usr/bin/uvx --python 3.12 mcp-server-time==1.0", "mcp-server-time"),
        ("uvx --from=pkg[cli] program", "pkg"),
        ("uvx", None),
        ("python server.py", None),
    ],
)
def test_package_name(line, package):
    command, *args = line.split()
    assert package_name(command, args) == package


@pytest.mark.parametrize(
    "spec",
    [
        {"url": f"https://user:{KEY}@example.com/mcp"},
        {"url": f"https://example.com/{KEY}/mcp"},
        {"url": f"https://example.com/mcp?q={KEY}"},
        {"args": ["--token", KEY]},
        {"args": [f"--api-key={KEY}"]},
        {"args": ["--header", f"Authorization: Bearer {KEY}"]},
        {"args": [f"postgres://me:{KEY}@db/name"]},
        {"podTemplate": {"spec": {"containers": [{"env": [{"name": "A", "value": KEY}], "args": [KEY]}]}}},
    ],
)
def test_a_credential_typed_into_the_resource_is_masked(spec):
    shown = json.dumps(redacted({"spec": spec}))
    assert (KEY in shown, "***" in shown) == (False, True)


def test_what_is_no_credential_stays():
    spec = {"command": "npx", "args": ["-y", "@scope/server-memory", "--port", "80", "--token", "$(TOKEN)"]}
    assert redacted({"spec": spec}) == {"spec": spec}


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(st.characters(max_codepoint=0xFF) | st.characters(exclude_categories=())))
def test_any_text_prints_as_text_and_json_keeps_its_value(text):
    for shown in (plain(text), reveal(text)):
        assert all(c in "\t\n" or not (c < " " or "\x7f" <= c <= "\x9f") for c in shown)
        shown.encode()
    assert json.loads(plain(json.dumps(text, ensure_ascii=False))) == json.loads(json.dumps(text))


def test_columns_line_up_under_wide_characters(capsys):
    Table("NAME", "TOOLS").print([["本地文件", 0], ["a\nb", None]])
    assert capsys.readouterr().out.splitlines() == ["NAME       TOOLS", "本地文件   0", "a b        -"]
