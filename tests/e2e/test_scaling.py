"""Servers that scale to zero, and changes under calls, with real Pods."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.e2e.agents import PATIENCE, PLAIN, Agent, upgrade
from tests.support.tools import EVERYTHING, npm_packages
from tests.support.waiting import eventually

EDITION = {"name": "EDITION", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "edition"}}}


@pytest.fixture(scope="module")
def agent(cluster):
    """Its namespace admits a hostPath, since the sandbox cannot reach npm's registry."""
    agent = Agent(cluster, "scaling", pod=False)
    agent.add_example()
    agent.namespace.secret("keys", edition="first")
    mount = {"name": "server", "volumeMounts": [{"name": "npm", "mountPath": "/npm/node_modules"}]}
    volume = {"name": "npm", "hostPath": {"path": str(npm_packages(EVERYTHING))}}
    spec = {"command": "npx", "args": ["--offline", "mcp-server-everything"], "workingDir": "/npm"}
    template = {"spec": {"containers": [mount], "volumes": [volume]}}
    agent.apply("npm", spec | {"scaleToZeroAfter": "2s", "podTemplate": template})
    agent.apply("lone", PLAIN | {"env": [EDITION]})
    agent.apply("many", PLAIN | {"env": [EDITION], "session": "Stateless", "replicas": 2})
    agent.apply("typo", PLAIN | {"session": "Stateless"})
    yield agent
    agent.namespace.clear()


def test_an_npm_server_scales_to_zero_stays_listed_through_an_upgrade_and_answers_a_burst(agent, cluster):
    def deployment():
        return json.loads(agent.kubectl("get", "deployment/mcp-npm", "-ojson").stdout)

    agent.wait("npm", reason="ScaledToZero")
    eventually(lambda: not agent.pods("npm"), **PATIENCE)
    generation = deployment()["metadata"]["generation"]
    upgrade(cluster, "podAnnotations.upgraded=again")
    assert "npm_echo" in agent.run("mcpfleet", "tools").communicate()[0]
    assert deployment()["metadata"]["generation"] == generation and not agent.pods("npm")

    outcomes = agent.caller("npm_echo", json.dumps({"message": "awake"}), "40").communicate()[0].splitlines()
    assert len(outcomes) == 40 and all("Echo: awake" in each for each in outcomes), outcomes
    agent.wait("npm", reason="ScaledToZero")
    eventually(lambda: deployment()["spec"]["replicas"] == 0)
    assert deployment()["metadata"]["generation"] == generation + 2  # One start, and one stop.


def test_no_call_fails_during_a_rotation_or_behind_a_typo(agent, tmp_path):
    def outcomes():
        return log.read_text().splitlines()

    def more_answers():
        seen = len(outcomes())
        eventually(lambda: len(outcomes()) > seen + 20, **PATIENCE)

    for name in ("lone", "many", "typo"):
        agent.wait(name)
    agent.apply("typo", PLAIN | {"session": "Stateless", "command": "pyton"})
    log = tmp_path / "calls"
    with (
        log.open("w") as output,
        agent.caller("lone_echo", stdin=subprocess.PIPE, stdout=output),
        agent.caller("many_echo,typo_echo", stdin=subprocess.PIPE, stdout=output),
        ThreadPoolExecutor() as pool,
    ):
        more_answers()
        slow = pool.submit(agent.post, "lone_sleep", {"seconds": 2})
        eventually(lambda: "sleeping" in agent.kubectl("logs", "deployment/mcp-lone").stdout, **PATIENCE)
        agent.namespace.secret("keys", edition="second")
        assert "awake" in slow.result()[1]
        for name in ("lone", "many"):
            eventually(lambda it=name: agent.whoami(it, "EDITION")["value"] == "second", **PATIENCE)
            agent.wait(name)
        burst = partial(agent.caller, "many_whoami", "{}", "20")
        eventually(
            lambda: len(set(re.findall(r"mcp-many-[-\w]+", burst().communicate()[0]))) == 2, **PATIENCE
        )

        agent.wait("typo", "warning", "ServerNotReady")
        more_answers()
    assert not log.read_text().replace("ok", "").strip()  # The two callers' lines can interleave.
    print(f"{len(outcomes())} calls")
