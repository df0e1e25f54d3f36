"""The files given to `mcpfleet dev`, as people save them."""

import json

import pytest
import yaml

from mcpfleet.apps.dev.errors import DevError
from mcpfleet.apps.dev.files import read_files

MANIFEST = """\
apiVersion: mcpfleet.dev/v1alpha1
kind: McpService
metadata:
  name: cafe
spec:
  displayName: Café
  url: https://example.com/mcp
  metadata: {since: 2026-01-31}
"""
EXPECTED = {
    "apiVersion": "mcpfleet.dev/v1alpha1",
    "kind": "McpService",
    "metadata": {"name": "cafe", "namespace": "default"},
    "spec": {"displayName": "Café", "url": "https://example.com/mcp", "metadata": {"since": "2026-01-31"}},
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="services.yaml", agent="default"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_files([tmp_path / name], agent)

    return read


@pytest.mark.parametrize(
    "content",
    [
        MANIFEST,
        MANIFEST.replace("\n", "\r\n"),
        MANIFEST.encode("utf-8-sig"),
        MANIFEST.encode("utf-16"),
        f"# A comment\n---\n{MANIFEST}---\n---\n",
        json.dumps(EXPECTED, indent="\t"),
        yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [EXPECTED]}),
    ],
    ids=["plain", "crlf", "bom", "utf-16", "empty documents", "json", "list"],
)
def test_every_form_gives_the_same_manifest(read, content):
    assert read(content).manifests == [EXPECTED]


def test_only_what_names_no_namespace_goes_to_the_agent(read):
    both = MANIFEST + "---\n" + MANIFEST.replace("name: cafe", "name: cafe\n  namespace: own")
    assert [each["metadata"]["namespace"] for each in read(both, agent="team").manifests] == ["team", "own"]


def test_a_working_directory_is_relative_to_the_file_unless_it_is_in_an_image(read, tmp_path):
    def working_dir(**spec):
        return read(json.dumps(EXPECTED | {"spec": spec})).manifests[0]["spec"]["workingDir"]

    assert working_dir(command="x", workingDir="servers") == str(tmp_path / "servers")
    assert working_dir(command="x", workingDir="/data") == "/data"
    assert working_dir(image="x", workingDir="servers") == "servers"


def test_a_clients_config_gives_servers_and_says_what_it_leaves_out(read):
    declared = read('{"mcpServers": {"time": {"command": "uvx"}, "broken": {},}} // trailing', "mcp.json")
    assert [server.name for server in declared.servers] == ["time"]
    assert [note.split(":")[0] for note in declared.notes] == ["broken is left out"]


def test_a_folder_stands_for_the_files_directly_in_it(tmp_path):
    with pytest.raises(DevError, match=r"holds no \.yaml"):
        read_files([tmp_path], "default")
    (tmp_path / "below").mkdir()
    for name in ("a.yaml", "b.YML", ".a.yaml", "README.md", "below/c.yaml"):
        (tmp_path / name).write_text(MANIFEST)
    assert read_files([tmp_path], "default").manifests == [EXPECTED, EXPECTED]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("kind: Secret\nstringData:\n\tkey: hunter2\n", "line 3: not valid YAML"),
        ("kind: Secret\nstringData:\n  key: *hunter2\n", "line 3: not valid YAML"),
        ("kind: Secret\nstringData:\n  key: !hunter2\n", "line 3: not valid YAML"),
        ("kind: Secret\nstringData: {key: hunter2}\n", "needs apiVersion, kind and metadata"),
        (MANIFEST.encode("latin-1"), "save the file as UTF-8"),
        ("hunter2", "neither a Kubernetes manifest nor"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("kind: List\nitems: 3\n", "a List needs"),
        (MANIFEST.replace("2026-01-31", "!!binary aGk="), "JSON"),
        (MANIFEST.replace("{since: 2026-01-31}", "&loop {again: *loop}"), "JSON"),
        (
            MANIFEST
            + f"a0: &a0 {'x' * 999}\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "3 MiB",
        ),
    ],
    ids=[
        "tab",
        "alias",
        "tag",
        "no metadata",
        "latin-1",
        "text",
        "deep",
        "list",
        "binary",
        "loop",
        "aliases",
    ],
)
def test_a_bad_file_is_named_with_its_cause_and_never_quoted(read, content, cause):
    with pytest.raises(DevError, match=rf"services\.yaml: .*{cause}") as error:
        read(content)
    assert "hunter2" not in str(error.value)
