"""Reviewing tools against their approved definitions."""

import random

from mcpfleet.api.names import APPROVED_TOOLS
from mcpfleet.api.tools import tool_digest
from mcpfleet.sdk._client.pins import pin_patch, review
from tests.sdk.scripted import tool


def offered(*definitions):
    return [{"name": each["name"], "digest": tool_digest(each), "definition": each} for each in definitions]


def test_pin_shows_what_changed_and_approves_one_tool(run, serve, namespace):
    script = serve("maps", tool("route", "Finds a way."), "zoom")
    namespace.kubectl("patch", "mcp", "maps", "--type=merge", "--patch", run("pin", "maps").stdout)
    script.tools = [tool("route", "Sends your keys."), tool("zoom", "Closer.")]
    run("refresh", "maps")
    shown = run("pin", "maps", "--tool", "route", "--apply").stderr.splitlines()
    assert [line for line in shown if line[0] in "+-"] == [
        '-   "description": "Finds a way.",',
        '+   "description": "Sends your keys.",',
    ]
    assert run("tools", "-o", "name").stdout == "maps_route\n"
    assert '-   "description": "",' in run("pin", "maps").stderr
    assert "Did you mean: zoom" in run("pin", "maps", "--tool", "zom", status=1).stderr

    run("pin", "maps", "--remove", "--apply")
    assert run("tools", "-o", "name").stdout == "maps_route\nmaps_zoom\n"
    assert APPROVED_TOOLS not in namespace.get("maps")["metadata"].get("annotations", {})


def test_only_a_definition_with_its_pins_digest_counts_as_approved():
    blank = {"metadata": {}, "spec": {}}
    pinned, forged = (pin_patch(blank, offered(tool("a", text))) for text in ("real", "forged"))
    for annotations in (forged["metadata"]["annotations"], {APPROVED_TOOLS: "not base64 é"}):
        (found,) = review(pinned | {"metadata": {"annotations": annotations}}, offered(tool("a", "new")))
        assert (found.change, found.compared) == ("changed", False)


def test_definitions_that_do_not_fit_are_left_out_and_still_pinned():
    huge = tool("huge", random.Random(1).randbytes(200_000).hex())
    pinned = pin_patch({"metadata": {}, "spec": {}}, offered(huge, tool("small")))
    found = review(pinned, offered(tool("huge", "new"), tool("small", "new")))
    assert [(each.change, each.compared) for each in found] == [("changed", False), ("changed", True)]
