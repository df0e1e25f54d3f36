"""The HTTP server, spoken to over plain sockets."""

import asyncio
import ssl
from contextlib import AsyncExitStack, suppress

import pytest
import trustme

from mcpfleet.apps.dev.child import free_port
from mcpfleet.net.http_connection import ServerLimits
from mcpfleet.net.http_request import STREAMED, Response
from mcpfleet.net.http_server import HttpServer
from mcpfleet.runtime.budget import Budget
from tests.fleet.rig import until

GET = b"GET /%b HTTP/1.1\r\nHost: x\r\n\r\n"
POST = b"POST /echo HTTP/1.1\r\nHost: x\r\n%b\r\n"


class Site:
    def __init__(self, stack, limits):
        self.stack, self.port, self.budget, self.cancelled = stack, free_port(), Budget(), asyncio.Event()
        self.server = HttpServer(self.handle, ServerLimits(tick_seconds=0.02, **limits))

    async def handle(self, request):
        if request.path == "/refuse":
            return Response(b"no", 401)
        request.admit(self.budget)
        if request.path in ("/stream", "/endless"):
            request.start(200, {})
            try:
                await request.write_all([b"a", b"b"] if request.path == "/stream" else [bytes(1 << 18)] * 400)
            except asyncio.CancelledError:
                self.cancelled.set()
                raise
            return STREAMED
        body = b""
        while chunk := await request.read():
            body += chunk
        return Response(body or f"{request.path} {request.query}".encode())

    async def send(self, data, tls=None):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port, ssl=tls)
        self.stack.callback(lambda: writer.transport.abort())  # This also keeps the writer open.
        writer.write(data)
        return reader, writer


@pytest.fixture
async def site():
    async with AsyncExitStack() as stack:

        async def start(tls=None, **limits):
            site = Site(stack, limits)
            await site.server.open("127.0.0.1", site.port, tls)
            stack.push_async_callback(site.server.close, 0)
            return site

        yield start


async def response(reader):
    head = (await reader.readuntil(b"\r\n\r\n")).decode()
    length = int(head.partition("Content-Length: ")[2].split()[0])
    return int(head.split()[1]), await reader.readexactly(length)


async def is_closed(reader):
    with suppress(ConnectionResetError):
        return await reader.read() == b""
    return True


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 5\r\n\r\nhello",
        b"Transfer-Encoding: chunked\r\n\r\n2;x=y\r\nhe\r\n3\r\nllo\r\n0\r\nA-Trailer: 1\r\n\r\n",
        b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nContent-Length: 5\r\n\r\nhello",
    ],
    ids=["length", "chunked", "an offer of HTTP/2"],
)
@pytest.mark.parametrize("step", [1, 1000])
async def test_requests_are_answered_in_order_however_they_are_cut(site, rest, step):
    served = await site()
    data = (POST % b"")[:-2] + rest + GET % b"a%20b?x=1&x=2" + GET % b"last"
    reader, writer = await served.send(b"")
    for start in range(0, len(data), step):
        writer.write(data[start : start + step])
        await asyncio.sleep(0)
    bodies = [(await response(reader))[1] for _ in range(3)]
    assert bodies == [b"hello", b"/a b {'x': '1'}", b"/last {}"]
    writer.close()
    await until(lambda: served.budget.held == served.server.anonymous.held == 0)


@pytest.mark.parametrize(
    "data",
    [
        b"\x16\x03\x01 not HTTP",
        POST % b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n",
        POST % b"Content-Length: 1\r\nContent-Length: 2\r\n",
        POST % b"Transfer-Encoding: chunked\r\n" + b"zz\r\n",
        POST % (b"A: b\r\n" * 200),
    ],
)
async def test_malformed_http_gets_400_and_ends_the_connection(site, data):
    reader, _ = await (await site()).send(data)
    assert (await response(reader))[0] == 400 and await is_closed(reader)


async def test_a_body_is_asked_for_only_when_it_is_wanted(site):
    served, expecting = await site(), POST % b"Expect: 100-continue\r\nContent-Length: 2\r\n"
    reader, writer = await served.send(expecting)
    assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    writer.write(b"ok" + expecting.replace(b"/echo", b"/refuse"))
    assert [await response(reader), await response(reader)] == [(200, b"ok"), (401, b"no")]


async def test_a_client_that_sends_all_of_a_refused_body_sees_the_refusal(site):
    head = (POST % b"Content-Length: 8000000\r\n").replace(b"/echo", b"/refuse")
    reader, writer = await (await site(discard_seconds=600)).send(head + bytes(8_000_000) + GET % b"next")
    await writer.drain()
    assert [await response(reader), await response(reader)] == [(401, b"no"), (200, b"/next {}")]


async def test_head_and_http_1_0_get_no_chunks(site):
    reader, _ = await (await site()).send(b"HEAD /stream HTTP/1.1\r\n\r\nGET /stream HTTP/1.0\r\n\r\n")
    first, second, body = (await reader.read()).split(b"\r\n\r\n")
    assert (b"chunked" in first, second.startswith(b"HTTP/1.1 200"), body) == (True, True, b"ab")


async def test_a_client_that_reads_nothing_is_charged_for_its_buffers_and_then_cut_off(site):
    patient, strict = await site(write_seconds=600), await site(write_seconds=0.1)
    for served in (patient, strict):
        await served.send(GET % b"endless")
    await until(lambda: patient.budget.held > 100_000)
    await strict.cancelled.wait()
    assert (patient.budget.held < 1 << 20, strict.budget.held) == (True, 0)


async def test_connections_are_limited_by_address(site):
    served = await site(connections_per_address=1)
    first, _ = await served.send(GET % b"")
    assert (await response(first))[0] == 200
    assert await is_closed((await served.send(b""))[0])


async def test_a_connection_must_show_a_token_in_time(site):
    served = await site(admission_seconds=0.2)
    admitted, writer = await served.send(GET % b"")
    await response(admitted)
    assert await is_closed((await served.send(b""))[0])
    writer.write(GET % b"")
    assert (await response(admitted))[0] == 200


async def test_connections_without_a_token_make_way_for_new_ones(site):
    served = await site(anonymous_bytes=200_000, admission_seconds=600)
    unfinished = [await served.send(b"GET / HTTP/1.1\r\nA: " + b"x" * 30_000) for _ in range(10)]
    assert await is_closed(unfinished[0][0])
    assert (await response((await served.send(GET % b""))[0]))[0] == 200
    assert served.server.anonymous.held <= 200_000


async def test_tls_buffers_that_have_grown_are_charged_and_given_up_when_memory_is_short(site):
    authority, server, client = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.create_default_context(),
    )
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(client)
    served = await site(server)
    small, writer = await served.send(GET % b"", client)
    large, _ = await served.send(POST % b"Content-Length: 500000\r\n" + bytes(500_000), client)
    await response(small)
    assert len((await response(large))[1]) == 500_000 < served.budget.held
    with served.budget.sending(40 << 20):
        assert await is_closed(large)
        writer.write(GET % b"")
        assert (await response(small))[0] == 200
