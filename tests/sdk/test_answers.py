"""Answers that come as event streams, or not at all, from a stand-in for the gateway."""

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from mcpfleet import InterruptedCallError, MCPStore
from mcpfleet.protocol.messages import MAX_MESSAGE_BYTES

NOTICE = b'data: {"jsonrpc": "2.0", "method": "notifications/message"}\r\n\r\n: keep-alive\n\n'
ANSWER = b'data: {"jsonrpc": "2.0", "id": 1,\ndata: "result": {"structuredContent": "done"}}\n\n'


async def call(handle):
    async with RawTestServer(handle, host="127.0.0.1") as server:
        with MCPStore.setup_store(url=str(server.make_url("")), token="unused") as store:
            return await store.for_agent("agent").call_tool_async("maps_route")


async def test_the_answer_is_the_last_event():
    async def handle(request):
        return web.Response(body=NOTICE + ANSWER, content_type="text/event-stream")

    assert (await call(handle)).data == "done"


@pytest.mark.parametrize("media", ["application/json", "text/event-stream"])
async def test_a_result_that_the_gateway_grew_past_a_servers_limit_is_read(media):
    async def handle(request):
        body = b'{"jsonrpc": "2.0", "id": 1, "result": {"structuredContent": "%b"}}' % (
            b"x" * MAX_MESSAGE_BYTES
        )
        return web.Response(body=body if "json" in media else b"data: %b\n\n" % body, content_type=media)

    assert len((await call(handle)).data) == MAX_MESSAGE_BYTES


@pytest.mark.parametrize("fault", ["hangs up", "ends its stream"])
async def test_a_call_without_an_answer_is_not_sent_again(fault):
    received = []

    async def handle(request):
        received.append(await request.read())
        if fault == "hangs up":
            request.transport.abort()
        return web.Response(body=NOTICE, content_type="text/event-stream")

    with pytest.raises(InterruptedCallError, match="may have run"):
        await call(handle)
    assert len(received) == 1
