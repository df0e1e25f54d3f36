"""From the last release to this one, with servers in Pods. tests/acceptance has the other kinds."""

import json

from tests.e2e.agents import IMAGE, PATIENCE, PLAIN, WEB, Agent, install
from tests.e2e.node import load_image
from tests.e2e.released_image import ARCHIVE, TAG
from tests.support.released import released_source
from tests.support.waiting import eventually


def test_pods_of_the_last_release_go_on_serving_the_new_operator(node):
    load_image(ARCHIVE)
    install(node, released_source() / "charts/mcpfleet", image={"tag": TAG}, podSecurityContext={})
    agent = Agent(node, "upgraded")
    agent.namespace.secret("keys", edition="a value")
    specs = {
        "plain": PLAIN
        | {"env": [{"name": "EDITION", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "edition"}}}]},
        "own": PLAIN | {"session": "PerCaller"},
        "web": WEB,
        "view": {"serviceRef": {"namespace": "upgraded", "name": "plain"}, "tools": {"allow": ["whoami"]}},
    }
    agent.namespace.grant({"kind": "Group", "name": "system:serviceaccounts:upgraded"}, ["plain"])
    for name, spec in specs.items():
        agent.apply(name, spec)
    for name in specs:
        agent.wait(name)

    def containers():
        found = [pod for name in ("plain", "own", "web") for pod in agent.pods(name)]
        return [each["containerID"] for pod in found for each in pod["status"]["containerStatuses"]]

    def bridge_image():
        [pod] = agent.pods("plain")
        return pod["spec"]["containers"][1]["image"]

    process = agent.whoami("plain", "EDITION")
    agent.kubectl("wait", "--for=condition=Available", "deployment", "--all", "--timeout=240s")
    before = containers()
    install(node)

    assert agent.whoami("plain", "EDITION") == process and process["value"] == "a value"
    assert agent.call("web_echo", {"text": "hello"}) == "hello"
    assert agent.whoami("view")["host"] == process["host"]
    assert len({agent.whoami("own")["pid"] for _ in range(4)}) == 1
    # The old bridge starts its server again, and the new operator follows.
    assert json.loads(agent.post("plain_crash")[1])["result"]["isError"]
    assert agent.whoami("plain")["pid"] != process["pid"]
    # A new service shows that a new leader has been writing.
    agent.apply("later", PLAIN)
    for name in (*specs, "later"):
        agent.wait(name)
    assert containers() == before and bridge_image().endswith(f":{TAG}")

    agent.namespace.secret("keys", edition="rotated")
    eventually(lambda: agent.whoami("plain", "EDITION")["value"] == "rotated", **PATIENCE)
    assert bridge_image() == IMAGE
    agent.namespace.clear()
