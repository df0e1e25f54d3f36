"""A call is resent, or reported as not run, only when a harmless request is refused in the same way."""

import asyncio

import pytest
from aiohttp import web

from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.protocol.errors import JsonRpcError, NotTaken, SessionLost, Throttled
from mcpfleet.runtime.failure import Failure
from tests.fleet.odd_server import http, refuse, reply
from tests.upstream.connections import Tokens, call


def not_run(error):
    return isinstance(error, NotTaken) or (isinstance(error, Throttled) and not error.may_have_run)


async def error_of(work):
    with pytest.raises((Failure, JsonRpcError)) as raised:
        await work
    return raised.value


def redirect_further(status):
    return lambda seen: http(status, Location=f"{seen.request.path}x?{seen.request.query_string}")(seen)


async def test_no_status_that_a_tool_passes_on_counts_as_not_run(any_server, connect):
    connection = await connect(any_server, credentials=Tokens())
    answers = [
        *(http(status, "No session: access to host db1 denied") for status in (*range(400, 432), 500, 503)),
        *(redirect_further(status) for status in (301, 302, 303, 307, 308)),
        *(refuse(-32001, "Session not found", status) for status in (400, 401, 404, 429)),
    ]
    for count, answer in enumerate(answers, 1):
        any_server.on["tools/call"] = answer
        error = await error_of(call(connection))
        assert not not_run(error), error
        assert len(any_server.saw("tools/call")) == count


@pytest.mark.parametrize(
    ("status", "expected"),
    [*((status, True) for status in (400, 401, 403, 404, 421, 429)), (502, False), (503, False)],
)
async def test_a_refusal_of_every_request_counts_as_not_run_unless_it_is_an_outage(
    any_server, connect, status, expected
):
    connection = await connect(any_server)
    any_server.on["*"] = http(status)
    assert not_run(await error_of(call(connection))) == expected


async def test_a_different_refusal_of_the_harmless_request_proves_nothing(server, connect):
    connection = await connect(server)
    server.on["*"] = lambda seen: http(401 if seen.method == "tools/call" else 429)(seen)
    assert not not_run(await error_of(call(connection)))


@pytest.mark.parametrize("probed", [False, True])
async def test_a_server_that_never_accepts_a_ping_gives_no_proof_by_refusing_one(server, connect, probed):
    server.on["ping"] = server.on["tools/call"] = http(400)
    connection = await connect(server)
    if probed:
        await connection.probe(30)
    assert not not_run(await error_of(call(connection)))


async def test_an_expired_token_is_renewed_and_the_call_runs_once(any_server, connect):
    connection, refusal = await connect(any_server, credentials=Tokens()), http(401)
    any_server.on["*"] = lambda seen: refusal(seen) if seen.request.headers["Authorization"] == "0" else None
    assert await call(connection, text="in") == "in"
    assert [seen.request.headers["Authorization"] for seen in any_server.saw("tools/call")] == ["0", "1"]


async def test_a_token_that_only_calls_check_is_renewed_for_the_next_call(server, connect):
    connection, refusal = await connect(server, credentials=Tokens()), http(401)
    server.on["tools/call"] = lambda seen: (
        refusal(seen) if seen.request.headers["Authorization"] == "0" else None
    )
    assert not not_run(await error_of(call(connection)))
    assert await call(connection, text="in") == "in"


async def test_a_call_follows_a_server_that_has_moved(any_server, connect):
    connection, further = await connect(any_server), redirect_further(307)
    any_server.on["*"] = lambda seen: None if seen.request.path.endswith("xxx") else further(seen)
    assert await call(connection, text="moved") == "moved"
    assert len(any_server.saw("tools/call")) == 2


async def test_a_call_does_not_follow_a_loop_of_redirects(server, connect):
    connection = await connect(server)
    server.on["*"] = redirect_further(307)
    assert (await error_of(call(connection))).reason == "RedirectRefused"
    assert len(server.saw("tools/call")) == 1


async def test_a_401_is_told_from_a_lost_session_whatever_it_says(server, connect):
    connection = await connect(server)
    server.on["*"] = http(401, "Session not found")
    assert (await error_of(call(connection))).reason == "Unauthorized"
    del server.on["*"]
    server.unknown_session = http(401, "Nicht gefunden")
    server.sessions.clear()
    assert isinstance(await error_of(call(connection)), SessionLost)


class FlakyDns:
    works = True

    async def resolve(self, *_):
        return [{"host": "127.0.0.1"}] if self.works else []


async def test_a_failed_dns_lookup_loses_no_session(any_server, connect):
    dns = FlakyDns()
    any_server.url = any_server.url.replace("127.0.0.1", "mcp.example.test")
    connection = await connect(any_server, AddressPolicy(local=True, resolver=dns))
    dns.works = False
    any_server.seen.clear()
    # There are more calls at once than there are open sockets.
    outcomes = await asyncio.gather(*(call(connection) for _ in range(10)), return_exceptions=True)
    assert {(type(each), each.reason) for each in outcomes if each} == {(NotTaken, "DnsFailure")}
    dns.works = True
    assert await call(connection, text="same") == "same"
    assert not any_server.saw("initialize") and not connection.transport.failure


@pytest.mark.parametrize("result", ["done", ["a"], [], None, 7, True])
async def test_a_result_that_is_no_object_is_a_failure(server, connect, result):
    connection = await connect(server)
    server.on["tools/call"] = lambda seen: web.json_response(reply(seen, result))
    error = await error_of(call(connection))
    assert error.reason == "InvalidReply" and not not_run(error)
