"""CORS, and keeping a long call's connection alive."""

import pytest

from mcpfleet.net.http_connection import ServerLimits
from tests.gateway.callers import facts, messages_of

PAGE = "http://localhost:5173"


async def test_a_page_of_an_allowed_origin_may_call_and_read_refusals(serve, connect):
    serve()
    caller = await connect("legacy")
    url, wanted = caller.operator.url + caller.path, "authorization, mcp-param-region"
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": wanted}

    async with caller.http.options(url, headers=asking | {"Origin": PAGE}) as response:
        assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (204, PAGE)
        assert response.headers["Access-Control-Allow-Headers"] == wanted
        assert "Access-Control-Allow-Credentials" not in response.headers
    for tool, token, status in [("echo", {}, 200), ("log", {}, 200), ("echo", {"Authorization": "x"}, 401)]:
        message = caller.message("tools/call", {"name": f"desk_{tool}"})
        async with caller.post(message, headers=token | {"Origin": PAGE}) as response:
            assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (status, PAGE)
            assert "Mcp-Session-Id" in response.headers["Access-Control-Expose-Headers"]
    async with caller.http.options(url, headers=asking | {"Origin": "https://other.example"}) as response:
        assert (response.status, "Access-Control-Allow-Origin" in response.headers) == (403, False)


@pytest.mark.parametrize("forwarded", [False, True])
@pytest.mark.parametrize("accept", ["application/json, text/event-stream", "application/json", "*/*"])
async def test_a_long_call_sends_bytes_before_its_reply(start, desks, tmp_path, accept, forwarded):
    limits = ServerLimits(silence_seconds=0.1, tick_seconds=0.05)
    first, second = await start(limits=limits), await start(limits=limits)
    # With a quota, the replica that gets the first call admits all of them.
    spec = {"url": f"{desks.url}/{tmp_path.name}/desk", "limits": {"callsInFlight": 5}}
    for replica in (first, second):
        await replica.healthy(spec, "desk")
    caller = await first.connect("modern")
    await caller.call("desk_echo")

    hold = caller.message("tools/call", {"name": "desk_hold", "arguments": {"tag": "long"}})
    async with caller.post(hold, second if forwarded else first, {"Accept": accept}) as response:
        for _ in range(2):
            assert (await response.content.readany()).replace(b": keep-alive", b"").strip() == b""
        await caller.call("desk_release", tag="long")
        assert (response.content_type == "text/event-stream") == ("event-stream" in accept)
        assert facts(await anext(messages_of(response)))["tool"] == "hold"
