"""A refusal of a bare name or URI does not say what `spec.access` hides from the caller."""

import pytest

from tests.fleet.odd_server import OddServer, tool
from tests.fleet.rig import NO_PROBES

ONLY_ANN = {"access": [{"subjects": [{"kind": "User", "name": "ann"}]}]}
DEPLOY, READ = ("tools/call", {"name": "deploy"}), ("resources/read", {"uri": "d://plan"})


@pytest.fixture
async def server():
    server = await OddServer("modern").start()
    server.tools = [tool("deploy")]
    server.capabilities |= {"resources": {}}
    server.on["resources/list"] = lambda _: {"resources": [{"uri": "d://plan", "name": "plan"}]}
    yield server
    await server.stop()


async def refusal(replica, who, request):
    caller = await replica.connect("modern", who)
    return (await caller.exchange(caller.message(*request)))[-1]["error"]


async def test_only_services_that_show_a_name_are_said_to_have_it(start, server):
    replica = await start()
    await replica.healthy(server.spec | NO_PROBES, "open")
    await replica.healthy(server.spec | NO_PROBES | ONLY_ANN, "shut")
    for request, candidate in ((DEPLOY, "open_deploy"), (READ, "/agents/team/services/open/mcp")):
        both, one = await refusal(replica, "ann", request), await refusal(replica, "bob", request)
        assert (both["data"]["reason"], len(both["data"]["candidates"])) == ("Ambiguous", 2)
        assert (one["data"]["reason"], one["data"]["candidates"]) == ("NotFound", [candidate])
        assert "Several" in both["message"] and "Several" not in one["message"]
    assert not server.saw("tools/call") and not server.saw("resources/read")


async def test_a_name_that_several_services_hide_is_refused_like_one_that_none_has(start, server):
    replica = await start()
    for name in ("shut", "closed"):
        await replica.healthy(server.spec | NO_PROBES | ONLY_ANN, name)
    absent = await refusal(replica, "bob", ("tools/call", {"name": "absent"}))
    hidden = await refusal(replica, "bob", DEPLOY)
    assert hidden == absent | {"message": absent["message"].replace("absent", "deploy")}
