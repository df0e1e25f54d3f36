"""On a stream that all calls share, what cannot be tied to a caller goes to no caller."""

import asyncio
from itertools import count

import pytest

from tests.fleet.odd_server import Gate, hang
from tests.fleet.rig import until
from tests.upstream.connections import Listener, Watcher, call

LOG, ASK = "notifications/message", "elicitation/create"


class Pipe:
    """A connection over HTTP+SSE, whose server says things when the test tells it to."""

    def __init__(self, server, connection, watcher):
        self.server, self.connection, self.watcher = server, connection, watcher
        self.ids = count(1)

    async def start(self, listener):
        """A call that the server has got. It ends when its gate is opened."""
        self.server.on["tools/call"] = gate = Gate()
        task = asyncio.create_task(call(self.connection, listener))
        await gate.reached.wait()
        del self.server.on["tools/call"]
        return task, gate

    async def speak(self):
        """The server logs and asks. Returns once the connection has handled both."""
        self.server.push(LOG, params={"level": "error", "data": "private"})
        self.server.push(ASK, id=(asked := next(self.ids)), params={"message": "Confirm deleting?"})
        await self.connection.transport.request("ping", {})
        return asked

    async def heard_during_a_call_of(self, listener):
        task, gate = await self.start(listener)
        asked = await self.speak()
        await until(lambda: any(seen.message["id"] == asked for seen in self.server.saw("answer")))
        gate.opened.set()
        await task
        return listener.heard


@pytest.fixture
async def pipe(odd, connect):
    server, watcher = await odd(sse=True), Watcher()
    return Pipe(server, await connect(server, watcher=watcher), watcher)


async def never():
    await hang(None)


async def test_the_clients_of_one_account_hear_their_calls(pipe):
    await call(pipe.connection, Listener("a", "first session"))
    assert await pipe.heard_during_a_call_of(Listener("a", "second session")) == [LOG, ASK]


async def test_what_an_ended_call_says_late_reaches_no_other_account(pipe):
    await call(pipe.connection, Listener("a"))
    assert await pipe.heard_during_a_call_of(Listener("b")) == []


async def test_a_late_log_message_is_not_broadcast(pipe):
    await pipe.speak()
    assert pipe.watcher.heard == [LOG]
    await call(pipe.connection, Listener("a"))
    await pipe.speak()
    assert pipe.watcher.heard == [LOG]


@pytest.mark.parametrize("cancelled", [False, True])
async def test_an_abandoned_input_request_blocks_nobody(pipe, cancelled):
    absent = Listener("a", answer=never)
    task, _ = await pipe.start(absent)
    await pipe.speak()
    if cancelled:
        task.cancel()
        await asyncio.wait([task])
    assert await pipe.heard_during_a_call_of(Listener("b")) == [ASK]
    assert absent.heard == [LOG, ASK]
    task.cancel()


@pytest.mark.parametrize("ended_by", ["caller", "server"])
async def test_what_follows_an_abandoned_input_request_reaches_no_running_call(pipe, ended_by):
    abandoned, _ = await pipe.start(Listener("a", answer=never))
    asked = await pipe.speak()
    running, _ = await pipe.start(bystander := Listener("b"))
    if ended_by == "caller":
        abandoned.cancel()
        await asyncio.wait([abandoned])
    else:
        pipe.server.push("notifications/cancelled", params={"requestId": asked})
    await pipe.speak()
    await until(lambda: pipe.server.saw("answer"))
    assert bystander.heard == []
    abandoned.cancel()
    running.cancel()
