"""The official conformance suite: straight at our fixture server, and through the gateway."""

import pytest

from tests.conformance import suite

MODERN, LEGACY = "2026-07-28", "2025-11-25"
# These expect the keys that a server gives its questions, or several questions in one result.
# A server of the legacy era has neither, so the gateway asks one at a time, under keys of its own.
NEED_A_MODERN_SERVER = {
    "input-required-result-basic-elicitation",
    "input-required-result-ignore-extra-params",
    "input-required-result-multiple-input-requests",
}


@pytest.fixture(scope="module")
def direct(tmp_path_factory):
    """What fails in each scenario, by revision, with nothing between the suite and the server."""
    with suite.fixture_server(tmp_path_factory.mktemp("fixture"), "modern", "test_") as server:
        return {each: suite.run(server.url, each, tmp_path_factory.mktemp(each)) for each in (MODERN, LEGACY)}


@pytest.fixture
def through_gateway(operator, namespace, tmp_path):
    def run(revision, server_era, endpoint):
        alone = endpoint == "service"
        with suite.fixture_server(tmp_path, server_era, prefix="test_" if alone else "") as server:
            namespace.apply("test", server.spec)
            namespace.wait("test")
            url = operator.endpoint(namespace, "test" if alone else None)
            return suite.run(url, revision, tmp_path / "reports", namespace.caller())

    return run


def assert_passed(outcomes, scenarios):
    problems = [f"{name}: {each}" for name in scenarios for each in outcomes.get(name, ["did not run"])]
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
def test_the_fixture_passes_every_required_scenario(direct, revision):
    assert len(suite.required(revision)) >= 30
    assert_passed(direct[revision], suite.required(revision))


@pytest.mark.parametrize("endpoint", ["service", "agent"])
@pytest.mark.parametrize(
    ("revision", "server_era"),
    [(MODERN, "modern"), (LEGACY, "legacy"), (LEGACY, "modern"), (MODERN, "legacy")],
)
def test_what_passes_directly_passes_through_the_gateway(
    direct, through_gateway, revision, server_era, endpoint
):
    expected = {name for name, problems in direct[revision].items() if not problems}
    if server_era == "legacy":
        expected -= NEED_A_MODERN_SERVER
    if endpoint == "agent":
        expected.discard("json-schema-2020-12")  # Its tool's name cannot start with the service's.
    assert_passed(through_gateway(revision, server_era, endpoint), sorted(expected))
