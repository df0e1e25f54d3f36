"""The everyday commands."""

import json
import os
import pty
import re
import signal
import subprocess
import sysconfig
from contextlib import suppress
from functools import partial

import jwt
import pytest
import yaml

from mcpfleet.api.names import to_label
from mcpfleet.api.tokens import key_of_token
from mcpfleet.api.tools import tool_digest
from mcpfleet.kube.kinds import MCP_SERVICE, MCP_TOKEN
from tests.sdk.scripted import text, tool
from tests.support.operators import MCPFLEET
from tests.support.waiting import eventually

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b31m\rover\u202eevil"
STEERING = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


def rows(result):
    return [re.split(" {3,}", line) for line in result.stdout.splitlines()]


def test_list(run, serve, agent, namespace, new_namespace, refusing):
    assert (run("list").stdout, run("list").stderr) == ("", f"No services found in {namespace}.\n")
    assert json.loads(run("list", "-o", "json").stdout) == []
    serve("地图", "route", "zoom")
    namespace.apply(
        "dead", {"url": f"{refusing}/?key=typed-straight-in", "headers": {"A": "typed-straight-in"}}
    )
    namespace.wait("dead", "reconnecting")

    header, dead, maps = rows(run("list"))
    assert header == ["NAME", "STATE", "REASON", "TRANSPORT", "TOOLS", "LATENCY", "AGE"]
    assert dead[:3] == ["dead", "reconnecting", "ConnectionRefused"]
    assert maps[:5] == ["地图", "healthy", "Connected", "streamable-http", "2"]
    assert run("list", "-o", "name").stdout == "dead\n地图\n"
    assert len(rows(run("list", "--no-headers"))) == 2
    assert run("list", "-n", new_namespace()).stdout == ""
    assert [namespace.name, "地图"] in [row[:2] for row in rows(run("list", "-A"))]
    assert [item["name"] for item in yaml.safe_load(run("list", "-o", "yaml").stdout)] == ["dead", "地图"]
    for command in (["list"], ["get", "dead"]):
        for output in ("wide", "json", "yaml"):
            shown = run(*command, "-o", output).output
            assert ("key=***" in shown, "typed-straight-in" in shown) == (True, False)


def test_get_shows_quotas_sessions_and_loans(run, serve, namespace):
    limits = {"callsPerSecond": 5, "perCaller": {"callsInFlight": 2}}
    serve("maps", "route", limits=limits, session="PerCaller", health={"call": {"name": "route"}})
    facts = dict(re.findall(r"(?m)^([\w ]+): +(.*)", run("get", "maps").stdout))
    assert facts["Limits"] == "callsPerSecond=5, perCaller.callsInFlight=2"
    assert (facts["State"], facts["Session"], facts["Health call"]) == ("healthy", "PerCaller", "route")
    namespace.apply("loan", {"serviceRef": {"namespace": "elsewhere", "name": "maps"}})
    assert "borrowed from elsewhere/maps" in run("get", "loan").stdout


def test_kubectls_options_and_exit_codes(run, serve, namespace):
    serve("maps", "route")
    assert "Did you mean: maps" in run("get", "mapz", status=1).stderr
    assert "no context named 'other'" in run("list", "--context", "other", status=1).stderr
    assert "maps" in run("--context=mcpfleet-dev", "-n", namespace, "list").stdout
    assert run("list", env={"MCPFLEET_OUTPUT": "name"}).stdout == "maps\n"
    assert "mcpfleet dev" in run("list", env={"KUBECONFIG": os.devnull}, status=1).stderr
    run("list", "-o", "xml", status=2)
    assert "Did you mean 'list'" in run("lst", status=2).stderr
    assert "not a duration" in run("restart", "maps", "--timeout", "soon", status=2).stderr


def test_call_takes_types_from_the_schema(run, serve):
    schemas = {"zip": {"type": "string"}, "n": {"type": "integer"}, "v": {"type": ["string", "null"]}}
    script = serve("my_maps", tool("route", **schemas), "broken")
    typed = run("call", "my_maps_route", "zip=10115", "n=3", "v=1.10", "tags=[1]", "q=a=b")
    assert json.loads(typed.stdout) == {"zip": "10115", "n": 3, "v": "1.10", "tags": [1], "q": "a=b"}
    assert "does not declare tags, q. It takes: zip, n, v" in typed.stderr
    assert run("call", "route", "n=3").stderr == ""
    assert run("call", "route", '{"zip": 1}').stdout == '{"zip": 1}\n'
    assert run("call", "route", "-", input='{"n": 2}\r\n'.encode("utf-16")).stdout == '{"n": 2}\n'
    assert json.loads(run("call", "route", "-o", "json").stdout)["content"][0]["text"] == "{}"

    script.calls.clear()
    for arguments in (["zip"], ["{zip: 1}"], ["[1]"], ["n=1", "n=2"]):
        run("call", "route", *arguments, status=2)
    assert "_route" in run("call", "rout", status=1).stderr
    assert script.calls == []

    link = {"type": "resource_link", "name": "a", "uri": "maps://a", "mimeType": "text/plain"}
    script.replies["route"] = {"result": {"content": [link, {"type": "text", "text": "A line\n"}]}}
    assert run("call", "route").stdout == "[resource_link maps://a: see -o json]\nA line\n"

    script.replies["broken"] = {"result": text("No road")["result"] | {"isError": True}}
    failed = run("call", "broken", status=1)
    assert (failed.stdout, failed.stderr) == ("", "No road\n")


def test_test_shows_the_step_that_fails(run, serve, namespace, refusing):
    script = serve("maps", "route")
    results = [row[1] for row in rows(run("test", "maps"))[1:]]
    assert results == ["ok", "ok", "skipped", "ok", "ok", "ok"]
    for step, url in {"connect": refusing, "tls": script.url.replace("http:", "https:")}.items():
        namespace.apply(step, {"url": url})
        assert [row[0] for row in rows(run("test", step, status=1)) if row[1] == "failed"] == [step]
    assert json.loads(run("test", "connect", "-o", "json", status=1).stdout)["ok"] is False
    assert "refreshed when it connects" in run("refresh", "connect").stdout


def test_suspend_resume_restart_and_refresh_leave_the_spec_alone(run, serve, namespace):
    script = serve("maps", "route")
    assert run("suspend", "maps").stdout == "maps suspended\n"
    namespace.wait("maps", "disconnected")
    assert "Suspended" in run("call", "maps_route", status=1).stderr
    for command in (["restart", "--wait"], ["refresh"]):
        assert "maps is suspended" in run(*command, "maps", status=1).stderr
    run("resume", "maps", "--wait")
    run("restart", "maps", "--wait")
    run("call", "maps_route")
    script.tools.append(tool("zoom"))
    run("refresh", "maps")
    assert run("tools", "maps", "-o", "name").stdout == "maps_route\nmaps_zoom\n"
    assert namespace.get("maps")["metadata"]["generation"] == 1


def test_token(run, serve, namespace, operator, new_namespace):
    serve("maps", "route")
    token = run("token", "--duration", "20m").stdout.strip()
    spec = namespace.cluster.request("GET", MCP_TOKEN.path(*key_of_token(token)))["spec"]
    assert (spec["user"], spec["expirationSeconds"]) == ("admin", 1200)
    assert operator.rest(f"/agents/{namespace}/services", token).json()["data"][0]["name"] == "maps"
    assert operator.rest(f"/agents/{new_namespace()}/services", token).status_code == 403
    assert namespace.cluster.http.get("/api", headers={"Authorization": f"Bearer {token}"}).status_code == 401

    own = json.loads(run("token", "--service-account", namespace.account("own")["name"], "-o", "json").stdout)
    claims = jwt.decode(own["token"], options={"verify_signature": False})
    assert claims["sub"].endswith(":own")
    assert (claims["aud"], claims["exp"] - claims["iat"]) == (["mcpfleet"], 3600)
    assert "at most 1h" in run("token", "--duration", "2h", status=2).stderr
    assert "not found" in run("token", "--service-account", "nobody", status=1).stderr
    assert "less than 10m" in run("token", "--duration", "1m", status=2).stderr


def test_pin(run, serve, agent, namespace):
    script = serve("my_maps", tool("route", "Finds a way."), "zoom", "old")
    name = to_label("my_maps")
    printed = run("pin", "my_maps")
    assert "Finds a way." in printed.stderr
    assert yaml.safe_load(printed.stdout)["spec"]["tools"]["pins"] == {
        each["name"]: tool_digest(each) for each in script.tools
    }
    assert "tools" not in namespace.get(name)["spec"]
    namespace.kubectl("patch", "mcp", name, "--type=merge", "--patch", printed.stdout)

    script.tools = [tool("route", "Finds a way.\U000e0041\u200b"), tool("zoom"), tool("new")]
    agent.add_service({"my_maps": script.spec | {"description": "Added again"}})
    agent.update_service("my_maps", script.spec)
    run("refresh", "my_maps")
    assert [each.tool_name for each in agent.list_tools()] == ["zoom"]
    assert rows(run("list"))[1][2] == "ToolsDrifted"
    assert "withheld: new, route" in run("get", "my_maps").stdout
    assert "withheld" in run("call", "my_maps_route", status=1).stderr

    review = run("pin", "my_maps", "--apply").stderr
    assert r"Finds a way.\udb40\udc41\u200b" in review
    assert re.findall("(?m)^(?:new|changed|gone):.*", review) == [
        "new: 'new'",
        "changed: 'route'",
        "gone: 'old'",
    ]
    assert list(namespace.get(name)["spec"]["tools"]["pins"]) == ["new", "route", "zoom"]
    run("call", "my_maps_route")

    agent.patch_service("my_maps", {"tools": {"pins": None}})
    assert "tools" not in namespace.get(name)["spec"]


def test_a_service_whose_tools_were_emptied_by_server_side_apply(run, scripted, namespace, agent):
    spec = scripted("route").spec
    namespace.apply("maps", spec | {"tools": {"deny": ["old"]}})
    namespace.apply("maps", spec | {"tools": None})
    assert namespace.get("maps")["spec"]["tools"] is None
    agent.wait_service("maps")
    assert agent.get_service_info("maps").config == spec
    run("get", "maps")
    assert "route: sha256" in run("pin", "maps").stdout
    assert agent.add_service({"maps": spec}).wait_service("maps")


def test_a_borrower_pins_what_it_is_lent(run, serve, namespace, new_namespace):
    script, borrower = serve("maps", "route", "zoom", session="Stateless"), new_namespace()
    namespace.lend(borrower, "maps")
    borrower.apply("lent", {"serviceRef": {"namespace": namespace.name, "name": "maps"}})
    run("restart", "lent", "--wait", "-n", borrower)
    assert "trouble" not in run("test", "lent", "-n", borrower).stdout
    run("pin", "lent", "--apply", "-n", borrower)
    script.tools[0] = tool("route", "Changed")
    run("refresh", "maps")
    assert run("tools", "-n", borrower, "-o", "name").stdout == "lent_zoom\n"
    assert script.url not in run("get", "lent", "-n", borrower, "-o", "json").output


def test_a_servers_text_cannot_steer_the_terminal(run, scripted, namespace, agent):
    script = scripted(tool("say", ESCAPES, **{ESCAPES: {}}), f"odd{ESCAPES}", "refuse")
    script.name = ESCAPES
    script.replies = {"say": text(ESCAPES + "\ud83d"), "refuse": {"error": {"code": 1, "message": ESCAPES}}}
    spec = script.spec | {"displayName": ESCAPES, "description": ESCAPES}
    metadata = {"name": to_label(ESCAPES), "annotations": {"mcpfleet.dev/name": ESCAPES}}
    namespace.cluster.request(
        "POST", namespace.services_path, MCP_SERVICE.typed({"metadata": metadata, "spec": spec})
    )
    agent.wait_service(ESCAPES)

    commands = [["list"], ["get", ESCAPES], ["tools"], ["call", "say"], ["test", ESCAPES], ["pin", ESCAPES]]
    formats = [[], ["-o", "json"], ["-o", "yaml"]]
    results = [run(*command, *chosen, color=True) for command in commands for chosen in formats]
    results += [
        run(command, "-o", form, color=True) for command in ("list", "tools") for form in ("wide", "name")
    ]
    results += [run("refresh", ESCAPES, color=True), run("pin", ESCAPES, "--apply", color=True)]
    results += [run(*command, status=1, color=True) for command in (["call", "refuse"], ["get", "x"])]
    for result in results:
        raw = (result.stdout_bytes + result.stderr_bytes).decode()
        assert not STEERING.search(re.sub("\x1b\\[32m(healthy|ok)\x1b\\[0m", "", raw)), raw
    assert r"\u001b[2J" in run("call", "say").stdout
    for form, load in (("json", json.loads), ("yaml", yaml.safe_load)):
        assert load(run("get", ESCAPES, "-o", form).stdout)["display_name"] == ESCAPES


def test_colour_only_on_a_terminal(run, serve, namespace):
    serve("maps", "route")
    assert "\x1b" not in run("list").stdout
    assert "\x1b" not in run("list", color=True, env={"NO_COLOR": "1"}).stdout
    screen, terminal = pty.openpty()
    subprocess.run([*MCPFLEET, "list", "--kubeconfig", namespace.kubeconfig()], stdout=terminal, check=True)
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as reader, suppress(OSError):
        while chunk := reader.read(4096):
            shown += chunk
    assert b"\x1b[32mhealthy" in shown


def test_watch_prints_changes_until_interrupted(serve, agent, namespace, tmp_path):
    serve("maps", "route")
    log = tmp_path / "watch"
    command = [*MCPFLEET, "list", "--watch", "--kubeconfig", namespace.kubeconfig()]
    heed_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job ignores them.
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, preexec_fn=heed_interrupts) as watch,
    ):
        try:
            eventually(lambda: "healthy" in log.read_text())
            agent.disconnect_service("maps")
            eventually(lambda: "disconnected" in log.read_text())
            agent.remove_service("maps")
            eventually(lambda: "deleted" in log.read_text())
        finally:
            watch.send_signal(signal.SIGINT)
    assert (watch.returncode, log.read_text().count("NAME"), "Traceback" in log.read_text()) == (
        130,
        1,
        False,
    )


@pytest.mark.parametrize(
    ("words", "offered"),
    [("get m", "maps"), ("call maps_r", "maps_route"), ("list -o ya", "yaml"), ("sus", "suspend")],
)
def test_completion(run, serve, words, offered):
    serve("maps", "route")
    asking = {"_MCPFLEET_COMPLETE": "bash_complete", "COMP_WORDS": f"mcpfleet {words}"}
    result = run(env=asking | {"COMP_CWORD": str(len(words.split()))}, prog_name="mcpfleet")
    assert result.stdout == f"plain,{offered}\n"


def test_kubectl_runs_and_completes_the_plugin(serve, namespace, cluster):
    serve("maps", "route")
    env = cluster.env | {"PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{cluster.env['PATH']}"}

    def kubectl(*args):
        return subprocess.run(["kubectl", *args], env=env, capture_output=True, text=True, check=True).stdout

    assert kubectl("mcp", "list", "-n", namespace.name, "-o", "name") == "maps\n"
    assert kubectl("__complete", "mcp", "get", "-n", namespace.name, "m") == "maps\n:4\n"
