"""The address policy's verdicts. Names come from a table, and nothing here opens a socket."""

from ipaddress import ip_network

import pytest

from mcpfleet.net.addresses import AddressPolicy, AddressRule
from mcpfleet.runtime.failure import Failure
from tests.fleet.rig import Names

PUBLIC = "93.184.216.34"
NEVER = [
    *("169.254.169.254", "169.254.170.2", "fe80::1", "fe80::1%eth0", "fd00:ec2::254", "100.100.100.200"),
    *("168.63.129.16", "224.0.0.1", "::ffff:169.254.169.254", "64:ff9b::a9fe:a9fe", "2002:a9fe:a9fe::"),
]
INTERNAL = [
    *(
        "127.0.0.1",
        "0.0.0.0",
        "::1",
        "::",
        "10.0.0.1",
        "172.16.0.1",
        "192.168.0.1",
        "100.64.0.1",
        "240.0.0.1",
    ),
    *(
        "34.118.224.1",
        "fd12::1",
        "fec0::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
        "::10.0.0.1",
    ),
]


async def owner(namespace, address):
    return (namespace, address) in {("team", "10.96.0.7"), ("team", "127.0.0.1")}


async def verdict(host, *addresses, namespace="team", allow=(), deny=(), **options):
    rules = {"allow": list(map(AddressRule.parse, allow)), "deny": list(map(AddressRule.parse, deny))}
    policy = AddressPolicy(**{"owner": owner} | options, **rules, resolver=Names({host: addresses}))
    try:
        return (await policy.route(namespace, host)).addresses
    except Failure as failure:
        return failure.reason


@pytest.mark.parametrize("address", NEVER)
async def test_link_local_and_metadata_are_never_allowed(address):
    everything = {"local": True, "allow": ["0.0.0.0/0", "::/0", "*"]}
    assert await verdict(address, **everything) == "AddressNotAllowed"
    assert await verdict("a.test", address, **everything) == "AddressNotAllowed"


@pytest.mark.parametrize("address", INTERNAL)
async def test_an_internal_address_needs_local_or_a_rule(address):
    assert await verdict(address) == await verdict("a.test", address) == "AddressNotAllowed"
    assert await verdict("a.test", address, local=True) == [address]
    assert await verdict("a.test", address, allow=["*.test"]) == [address]


async def test_only_the_allowed_addresses_of_a_name_are_used():
    assert await verdict("a.test", "10.0.0.1", PUBLIC, "2606:2800::1") == [PUBLIC, "2606:2800::1"]


async def test_a_namespace_reaches_its_own_services_only():
    assert await verdict("db.team.svc", "10.96.0.7") == ["10.96.0.7"]
    assert await verdict("db.team.svc", "10.96.0.7", namespace="other") == "AddressNotAllowed"
    assert await verdict("db.other.svc", PUBLIC) == "AddressNotAllowed"


async def test_a_public_range_of_the_cluster_is_open_to_its_owner_alone():
    async def owns(namespace, address):
        return (namespace, address) == ("team", PUBLIC)

    inside = {"owner": owns, "cluster_ranges": [ip_network("93.184.216.0/24")]}
    assert await verdict("a.test", PUBLIC, **inside) == [PUBLIC]
    assert await verdict("a.test", PUBLIC, namespace="other", **inside) == "AddressNotAllowed"
    assert await verdict("93.184.216.1", **inside) == "AddressNotAllowed"  # A node, say.
    assert await verdict("93.184.217.1", **inside) == ["93.184.217.1"]


async def test_a_failed_look_up_denies():
    async def broken(*_):
        raise OSError

    assert await verdict("10.96.0.7", owner=broken) == "AddressLookupFailed"


async def test_a_bare_name_is_a_service_beside_the_resource():
    route = await AddressPolicy(owner=owner, resolver=Names({"db.team.svc": ["10.96.0.7"]})).route(
        "team", "db"
    )
    assert route.in_cluster and not route.public


async def test_denying_by_default_leaves_listed_hosts_and_the_namespaces_own_services():
    closed = {"default_deny": True, "allow": ["*.listed.test", "team=b.test"]}
    assert await verdict("a.test", PUBLIC, **closed) == "AddressNotAllowed"
    assert await verdict(PUBLIC, **closed) == "AddressNotAllowed"
    assert await verdict("a.test", PUBLIC, local=True, **closed) == "AddressNotAllowed"
    assert await verdict("b.test", PUBLIC, namespace="other", **closed) == "AddressNotAllowed"
    for host in ("a.listed.test", "b.test"):
        assert await verdict(host, PUBLIC, **closed) == [PUBLIC]
    assert await verdict("mcp-a.team.svc", "10.96.0.7", **closed) == ["10.96.0.7"]
    assert await verdict("mcp-a.team.svc", "10.96.0.7", namespace="other", **closed) == "AddressNotAllowed"
    registries = AddressPolicy(default_deny=True).allowing_by_default()
    assert (await registries.route("team", PUBLIC)).public


def test_a_deny_rule_that_covers_our_own_servers_is_recognized():
    def covers(rule):
        return AddressRule.parse(rule).covers_own_servers("10.96.0.1")

    assert all(map(covers, ["0.0.0.0/0", "a=0.0.0.0/0", "*", "*.svc", "a=*.a.svc", "10.0.0.0/8"]))
    assert not any(map(covers, ["10.2.0.0/16", "::/0", "*.corp.example", "db.*.svc"]))


async def test_rules_can_be_for_one_namespace_and_deny_wins():
    assert await verdict("10.1.2.3", allow=["team=10.1.0.0/16"]) == ["10.1.2.3"]
    assert await verdict("10.1.2.3", allow=["other=10.1.0.0/16"]) == "AddressNotAllowed"
    assert await verdict("a.test.", PUBLIC, allow=["*"], deny=["*.TEST"]) == "AddressNotAllowed"
    assert await verdict(f"::ffff:{PUBLIC}", local=True, deny=[PUBLIC]) == "AddressNotAllowed"


async def test_a_refusal_says_how_to_allow_it():
    with pytest.raises(Failure, match=r'allow-namespaces: "team".*--allow-address team=10\.0\.0\.1'):
        await AddressPolicy().route("team", "10.0.0.1")


@pytest.mark.parametrize(
    "text", ["", "10.0.0.300", "10.0.0.0/33", "Bad_Name=a.test", "https://a.test", "a.test:80"]
)
def test_a_rule_that_would_never_match_is_refused(text):
    with pytest.raises(ValueError, match="is not like"):
        AddressRule.parse(text)
