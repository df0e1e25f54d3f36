"""Which names a spec's rules take, and what a service's part of a catalogue costs its namespace."""

from dataclasses import replace

import pytest

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.fleet.catalogue.listing import KEEP_LISTS_BELOW, Listing
from mcpfleet.fleet.catalogue.naming import listed_names
from mcpfleet.fleet.catalogue.view import view_of
from mcpfleet.fleet.desired import Borrowed, Desired
from mcpfleet.protocol.messages import encode
from mcpfleet.runtime.budget import CATALOGUES, Budget
from mcpfleet.upstream.entries import TOOLS
from tests.fleet.odd_server import tool

FOUND = {name: TOOLS.entry(encode(tool(name))) for name in ("read", "write", "a.b", "git_log")}
[ALIAS] = listed_names("git", ["a.b"])
RENAMED = [{"name": "write", "rename": "put"}]


def view(limits=None, **tools):
    return view_of("git", FOUND, McpServiceSpec.model_validate({"tools": tools, "limits": limits or {}}))


@pytest.mark.parametrize(
    ("pattern", "own"),
    [
        *(
            (name, "write")
            for name in ("write", "git_write", "git__write", "git_wr*", "*_write", "put", "git_put")
        ),
        *((name, "a.b") for name in ("a.b", ALIAS, "git__a.b")),
        *((name, "git_log") for name in ("git_log", "git_git_log")),
    ],
)
def test_a_filter_takes_every_name_of_a_tool(pattern, own):
    assert list(view(allow=[pattern], overrides=RENAMED).offered) == [own]
    denied = view(deny=[pattern], overrides=RENAMED)
    assert (FOUND.keys() - denied.offered.keys(), denied.unmatched) == ({own}, [])


def test_the_services_name_widens_no_glob_by_accident():
    assert list(view(allow=["git_*"]).served) == ["git_log"]
    assert list(view(allow=["g*"]).served) == ["git_log"]
    assert list(view(deny=["*git*"]).served) == ["a.b", "read", "write"]
    assert list(view(deny=["git_*"]).served) == []


def test_a_tool_can_take_the_place_of_one_that_is_denied():
    served = view(deny=["read"], overrides=[{"name": "write", "rename": "read"}]).served
    assert served["read"].key == "write"


def test_overrides_and_timeouts_take_the_listed_name():
    limits = {"toolTimeouts": {"git_read": "1s", "git_put": "2s", "raed": "3s"}}
    seen = view(limits, overrides=[{"name": "git_write", "rename": "put"}], deny=["*zzz"])
    assert (seen.served["put"].key, seen.timeouts["read"], seen.timeouts["write"]) == ("write", 1, 2)
    assert seen.unmatched == ["tools.deny *zzz", "limits.toolTimeouts raed"]


def test_an_encoded_list_is_counted_or_not_kept():
    budget = Budget()
    listing = Listing("git", {TOOLS: FOUND}, budget)
    kept = listing.encoded(TOOLS, True, True)
    assert (budget.held, listing.encoded(TOOLS, True, True) is kept) == (len(kept), True)
    with budget.sending(KEEP_LISTS_BELOW):
        assert listing.encoded(TOOLS, True, False) is not listing.encoded(TOOLS, True, False)
    listing.close()
    assert (listing.encoded(TOOLS, True, True), budget.held) == (kept, 0)


async def test_borrowed_catalogues_are_charged_to_the_borrower(rig, server):
    server.tools = [tool(f"t{number}", description="x" * 120_000) for number in range(100)]
    owner = await rig.healthy(server.spec | {"session": "Stateless"})
    owners_budget = rig.fleet.runtime.budget("team")
    owners_share = owners_budget.held
    spec = {"serviceRef": {"namespace": "team", "name": "svc"}}
    loan = Desired("other", "", McpServiceSpec.model_validate(spec), Borrowed(owner.desired.key))
    for number in range(80):
        rig.fleet.apply(replace(loan, name=f"loan{number}"))
    loans = [rig.fleet.get(("other", f"loan{number}")) for number in range(80)]
    budget, last = rig.fleet.runtime.budget("other"), loans[-1]

    listed = sum(len(each.listing.encoded(TOOLS, True, True)) for each in loans)
    assert 48e6 < listed <= min(CATALOGUES, budget.held)
    assert owners_budget.held == owners_share
    assert (last.status().state, last.status().reason, last.tools) == ("warning", "CatalogueTooLarge", {})

    rig.fleet.apply(
        replace(last.desired, spec=McpServiceSpec.model_validate(spec | {"tools": {"allow": ["t1"]}}))
    )
    assert (last.status().state, list(last.tools)) == ("healthy", ["t1"])
    rig.fleet.remove(loans[0].desired.key)
    loans[-2].backend_changed()
    assert len(loans[-2].tools) == 100
    for each in loans:
        rig.fleet.remove(each.desired.key)
    assert budget.held == 0
