"""`mcpfleet logs` and `mcpfleet calls`, and what `mcpfleet get` shows of crashes and calls."""

import json
import re
import ssl
import sys
from urllib.parse import parse_qs

import pytest
import trustme
from aiohttp import web

from mcpfleet.sdk import errors
from mcpfleet.sdk._client.client import FleetClient
from tests.support.waiting import eventually, eventually_async

KEY = "sk-0123456789abcdef"
ENV = [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "key", "key": "key"}}}]
CRASH = "import os, sys; print('key', os.environ['KEY'], '\\x1b[2J', file=sys.stderr); import left_pad"


async def test_a_local_crash_is_shown_once_and_its_log_only_to_editors(operator, namespace):
    from openapi_schema_validator import OAS31Validator

    namespace.secret("key", key=KEY)
    spec = {"command": sys.executable, "args": ["-ISc", CRASH], "env": ENV, "reconnect": {"maxDelay": "1s"}}
    namespace.apply("s", spec)
    async with FleetClient(str(namespace.kubeconfig())) as client:

        async def read(**options):
            log = await client.activity.logs(namespace.name, "s", **options)
            assert log["lines"]
            return log

        first = await eventually_async(lambda: read(previous=True))
        assert first["lines"][0] == "key [redacted] \x1b[2J"
        assert first["lines"][-1] == "ModuleNotFoundError: No module named 'left_pad'"
        more = await eventually_async(lambda: read(cursor=first["cursor"]))
        assert more["lines"][0] == first["lines"][0] and more["cursor"] != first["cursor"]

    path, editor = f"/agents/{namespace}/services/s/logs", namespace.account()
    assert operator.rest(path, namespace.caller()).status_code == 403
    namespace.cluster.bind(editor, "cluster-admin", namespace.name)
    paths = operator.rest("/openapi.json", token := namespace.token(editor)).json()["paths"]
    documented = paths["/agents/{namespace}/services/{name}/logs"]["get"]["responses"]["200"]
    schema = documented["content"]["application/json"]["schema"]
    OAS31Validator(schema).validate(operator.rest(path, token).json())


def test_the_commands_print_a_crash_with_its_lines(run, namespace):
    namespace.secret("key", key=KEY)
    namespace.apply("s", {"command": sys.executable, "args": ["-ISc", CRASH], "env": ENV})
    eventually(lambda: "left_pad" in str(namespace.get("s").get("status")))
    shown = run("get", "s").stdout
    assert shown.count("No module named") == 1 and KEY not in shown
    assert f"\n{' ' * 16}ModuleNotFoundError: No module named 'left_pad'\n" in shown
    eventually(lambda: run("logs", "s").stdout.startswith("key [redacted] \\u001b[2J\nTraceback"))

    namespace.apply("loan", {"serviceRef": {"namespace": namespace.name, "name": "s"}})
    assert "only for its owner" in run("logs", "loan", status=1).stderr
    run("logs", "s", "-f", "--previous", status=2)


def test_calls_and_their_summary(run, serve):
    script = serve("maps", "route", "broken")
    script.replies["broken"] = {"result": {"content": [], "isError": True}}
    assert "No calls found" in run("calls").stderr
    run("call", "route")
    run("call", "broken", status=1)
    header, *rows = (re.split(" {3,}", line) for line in run("calls", "maps").stdout.splitlines())
    assert header[-4:] == ["TOTAL", "WAITING", "SERVER", "GATEWAY"]
    assert [(row[2], row[4]) for row in rows] == [("route", "ok"), ("broken", "tool_error")]
    assert [call["name"] for call in json.loads(run("calls", "--failed", "-o", "json").stdout)] == ["broken"]
    facts = dict(re.findall(r"(?m)^([\w ]+): +(.*)", run("get", "maps").stdout))
    assert facts["Calls"] == "2 recent, 1 failed" and "median" in facts["Call latency"]
    assert facts["Failed call"].endswith("broken: tool_error")
    assert "reached at a URL" in run("logs", "maps", status=1).stderr


@pytest.fixture
async def kubelet(namespace):
    """A node on loopback that serves the lines in this list as every container's log."""
    lines, tls = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)

    async def logs(request):
        tail = int(parse_qs(request.query_string)["tailLines"][0])
        stamped = [f"2027-01-01T00:00:00.{n:06}000Z {line}\n" for n, line in enumerate(lines)]
        return web.Response(text="".join(stamped[-tail:]))

    runner = web.ServerRunner(web.Server(logs))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": runner.addresses[0][1]}},
    }
    namespace.cluster.request(
        "POST", "/api/v1/nodes", {"metadata": {"name": namespace.name}, "status": status}
    )
    yield lines
    namespace.cluster.request("DELETE", f"/api/v1/nodes/{namespace}")
    await runner.cleanup()


async def test_a_pods_log_is_masked_and_only_for_those_who_may_read_its_secrets(operator, namespace, kubelet):
    namespace.secret("key", key=KEY)
    namespace.account("default")
    namespace.apply("s", {"command": "server", "env": ENV, "suspend": True})
    labels = {"app.kubernetes.io/managed-by": "mcpfleet", "mcpfleet.dev/service": "s"}
    spec = {"nodeName": namespace.name, "containers": [{"name": "server", "image": "x", "env": ENV}]}
    pod = {"metadata": {"name": "mcp-s-1", "labels": labels}, "spec": spec}
    namespace.cluster.request("POST", f"/api/v1/namespaces/{namespace}/pods", pod)
    kubelet += ["dropped", "starting", f"the key is {KEY}"]
    async with FleetClient(str(namespace.kubeconfig())) as client:
        log = await client.activity.logs(namespace.name, "s", tail=2)
        assert (log["lines"], log["source"]) == (["starting", "the key is [redacted]"], "Pod mcp-s-1")
        kubelet.append("later")
        assert (await client.activity.logs(namespace.name, "s", cursor=log["cursor"]))["lines"] == ["later"]

    viewer, rbac = namespace.account(), "rbac.authorization.k8s.io/v1"
    rule = {"apiGroups": [""], "resources": ["pods", "pods/log"], "verbs": ["get", "list"]}
    namespace.put(rbac, "Role", "logs", rules=[rule])
    namespace.put(rbac, "RoleBinding", "logs", subjects=[viewer], roleRef={"kind": "Role", "name": "logs"})
    namespace.grant(viewer)
    async with FleetClient(str(namespace.kubeconfig(namespace.token(viewer, audience=None)))) as client:
        with pytest.raises(errors.ForbiddenError, match="the Secret key, which you may not read"):
            await client.activity.logs(namespace.name, "s")
