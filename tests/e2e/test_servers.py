"""What runs in a server's Pod, and what the status says when it does not."""

import base64
import io
import json
import tarfile
import zipfile
from unittest.mock import ANY

import pytest

from tests.e2e.agents import IMAGE, PATIENCE, PLAIN, PLAIN_SERVER, Agent, with_files
from tests.e2e.node import REGISTRY, ctr
from tests.support.waiting import eventually

WHEEL = "plain-1-py3-none-any.whl"
# It passes its stdio on to the Python server: what matters is that npx installs it and node runs it.
SCRIPT = """#!/usr/bin/env node
require("child_process").spawnSync("python", ["/files/plain_server.py"], {stdio: "inherit"});
"""
RUNNERS = {
    "npx": ["--offline", "-y", "file:/files/plain.tgz"],
    "node": ["/files/plain.js"],
    "uvx": ["--offline", "--from", f"/files/{WHEEL}", "plain"],
}


def npm_package():
    manifest = json.dumps({"name": "plain", "version": "1.0.0", "bin": "plain.js"})
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in {"package.json": manifest, "plain.js": SCRIPT}.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


def wheel():
    about = {
        "METADATA": "Metadata-Version: 2.1\nName: plain\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\nplain = plain_server:main\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.write(PLAIN_SERVER, PLAIN_SERVER.name)
        for name, text in about.items():
            archive.writestr(f"plain-1.dist-info/{name}", text)
    return data.getvalue()


@pytest.fixture(scope="module")
def agent(cluster):
    agent = Agent(cluster, "images")
    yield agent
    agent.namespace.clear()


def test_npx_node_and_uvx_need_no_image(agent):
    files = {
        WHEEL: wheel(),
        "plain.tgz": npm_package(),
        "plain.js": SCRIPT.encode(),
        PLAIN_SERVER.name: PLAIN_SERVER.read_bytes(),
    }
    encoded = {name: base64.b64encode(data).decode() for name, data in files.items()}
    agent.namespace.put("v1", "ConfigMap", "packages", binaryData=encoded)
    for command, args in RUNNERS.items():
        agent.apply(command, with_files({"command": command, "args": args}, "packages"))
    for command in RUNNERS:
        agent.wait(command)
        assert agent.whoami(command)["host"].startswith(f"mcp-{command}-")


def test_the_process_gets_exactly_its_arguments_and_variables_under_any_user_id(agent):
    args = ["two words", "", "*", "$HOME", "a'b\"c\\", "line\nbreak", "é中", "-n", "$(TOKEN)", "$$(TOKEN)"]
    # The shim is a bash script, which must neither drop the dotted name nor obey BASH_ENV.
    given = {"TOKEN": "a  b", "EMPTY": "", "dotted.name": "1", "BASH_ENV": "/files/web.py"}
    spec = with_files({"command": "python", "args": ["/files/plain_server.py", *args]})
    spec["env"] = [{"name": name, "value": value} for name, value in given.items()]
    # As OpenShift assigns them: a user that the image does not know, in the root group.
    spec["podTemplate"]["spec"]["securityContext"] = {"runAsUser": 54321, "runAsGroup": 0, "fsGroup": 54321}
    agent.apply("exact", spec)
    agent.wait("exact")
    pid = agent.whoami("exact")["pid"]

    def in_the_container(*command):
        return agent.kubectl("exec", "deployment/mcp-exact", "--", *command).stdout

    def of_the_process(file):
        return in_the_container("cat", f"/proc/{pid}/{file}").split("\0")[:-1]

    assert of_the_process("cmdline") == ["python", "/files/plain_server.py", *args[:-2], "a  b", "$(TOKEN)"]
    containers = dict(each.split("=", 1) for each in in_the_container("env", "-0").split("\0")[:-1])
    assert given.items() <= containers.items()
    added = {"PWD": "/home/mcp", "SHLVL": ANY}  # By the shim, as by any shell.
    assert dict(each.split("=", 1) for each in of_the_process("environ")) == containers | added
    assert in_the_container("id", "-u") == "54321\n"
    uses_home = "git init -q repository && npm config set fund=false && uv venv -q --offline && echo done"
    assert in_the_container("sh", "-c", uses_home) == "done\n"


def test_an_image_with_musl_no_shell_and_a_named_user(agent):
    agent.apply("stock", {"image": f"{REGISTRY}/stock:1"})
    agent.wait("stock")
    assert agent.call("stock_whoami") == "arg=stdio uid=65532 writable=1"


def test_the_server_returns_after_its_container_is_killed(agent):
    agent.apply("plain", PLAIN)
    agent.wait("plain")
    for restarts, container in enumerate(("server", "bridge"), 1):
        statuses = agent.pods("plain")[0]["status"]["containerStatuses"]
        [killed] = [each["containerID"] for each in statuses if each["name"] == container]
        assert ctr("tasks", "kill", "--signal=KILL", killed.removeprefix("containerd://")).returncode == 0

        def server_restarted(times=restarts):
            *_, server = agent.pods("plain")[0]["status"]["containerStatuses"]
            return server["restartCount"] >= times and server["ready"]

        eventually(server_restarted, **PATIENCE)
        assert agent.call("plain_echo", {"text": "back"}) == '"back"'


def test_pod_trouble_reaches_the_status(cluster):
    troubled, limited = Agent(cluster, "trouble").namespace, cluster.namespace("limited")
    troubled.secret("keys", token="never-shown")
    limited.kubectl("create", "quota", "none", "--hard=pods=0")
    limited.kubectl("wait", "--for=jsonpath={.status.hard.pods}=0", "quota/none")
    dying = {
        "command": "sh",
        "args": ["-c", 'echo "the key $token is wrong" >&2; exit 3'],
        "envFrom": [{"secretRef": {"name": "keys"}}],
    }
    last_words = "the key [redacted] is wrong"

    def placed(**pod):
        return {"command": "python", "podTemplate": {"spec": pod}}

    cases = {
        (troubled, "pull"): ({"image": f"{REGISTRY}/none:1", "port": 80}, "ImagePullFailed", "none:1"),
        (troubled, "stdio"): (dying, "ProcessExited", last_words),
        (troubled, "http"): (dying | {"image": IMAGE, "port": 80}, "CrashLoop", last_words),
        (troubled, "typo"): ({"command": "npz"}, "ProcessExited", "npz: not found"),
        (troubled, "nowhere"): (placed(nodeSelector={"gpu": "yes"}), "Unschedulable", "selector"),
        (troubled, "host"): (placed(hostPID=True), "PodRefused", "PodSecurity"),
        (troubled, "private"): ({"image": f"{REGISTRY}/stock:1"}, "EntrypointUnknown", "Set spec.command"),
        (limited, "quota"): (placed(), "QuotaExceeded", "quota: none"),
    }
    for (namespace, name), (spec, *_) in cases.items():
        namespace.apply(name, spec)

    def all_explained():
        for (namespace, name), (_, reason, words) in list(cases.items()):
            status = namespace.status(name)
            if "never-shown" in json.dumps(status):
                pytest.fail(f"a Secret's value is in {status}")
            if status.get("reason") == reason and words in status["stateMetadata"]["errorMessage"]:
                del cases[namespace, name]
        assert not cases, [namespace.status(name) for namespace, name in cases]
        return True

    eventually(all_explained, **PATIENCE)
    troubled.clear()
