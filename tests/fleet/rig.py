"""A fleet in the test's own process, with no Kubernetes around it."""

import asyncio
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.fleet.desired import Desired
from mcpfleet.fleet.registry import Fleet
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.runtime.budget import Budget
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.entries import Entry
from mcpfleet.upstream.http_dialer import HttpDialer
from mcpfleet.upstream.targets import HttpTarget, StdioTarget
from mcpfleet.upstream.transports.process import Process
from tests.support.waiting import eventually_async

QUICK = {"health": {"interval": "100ms", "timeout": "20s"}, "reconnect": {"maxDelay": "100ms"}}
NO_PROBES = {"health": {"interval": "24h"}, "reconnect": {"maxDelay": "100ms"}}
IMPATIENT = QUICK | {"health": {"interval": "100ms", "timeout": "1s"}}
APPS = {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}}
ABLE = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}} | APPS
"""A caller with these capabilities uses a service's own session."""
STEADY = ["initializing", "healthy"]


def odd_stdio(*quirks, **env):
    script = str(Path(__file__).with_name("odd_stdio.py"))
    variables = [{"name": name, "value": str(value)} for name, value in env.items()]
    return {"command": sys.executable, "args": ["-IS", script, *quirks], "env": variables}


def desired(spec, name="svc", namespace="team", target=None, **fields):
    """`target` holds what a controller would resolve, such as `tls`."""
    spec = McpServiceSpec.model_validate(spec)
    if spec.url:
        resolved = replace(
            HttpTarget(spec.url, namespace, spec.headers, spec.chosen_transport), **target or {}
        )
    else:
        env = {variable.name: variable.value for variable in spec.env}
        resolved = StdioTarget(Process(spec.command, tuple(spec.args), env, spec.working_dir))
    return Desired(namespace, name, spec, resolved, **fields)


class Names:
    """A resolver that knows only these names."""

    def __init__(self, known):
        self.known = known
        self.asked = []

    async def resolve(self, name, *_):
        self.asked.append(name)
        return [{"host": address} for address in self.known.get(name, ())]


class Rig:
    def __init__(self, memory=None):
        self.fleet = Fleet(HttpDialer(AddressPolicy(local=True)), memory=memory)
        self.states = {}
        """The states that each service was seen in, by name."""
        self.fleet.on_change(self._note)

    def _note(self, service):
        seen = self.states.setdefault(service.name, [])
        if seen[-1:] != [service.health.state]:
            seen.append(service.health.state)

    def apply(self, spec, name="svc", **fields):
        wanted = desired(spec, name, **fields)
        self.fleet.apply(wanted)
        return self.fleet.get(wanted.key)

    async def healthy(self, spec, name="svc", **fields):
        return await reaches(self.apply(spec, name, **fields))

    async def failure(self, spec, name="svc", **fields):
        """The status after a first attempt that must fail."""
        service = self.apply(spec, name, **fields)
        await until(lambda: service.settled)
        assert not service.health.ready
        return service.status()


async def until(check, timeout=30):
    return await eventually_async(check, timeout, interval=0.01)


async def reaches(service, state="healthy", reason=None):
    def reached():
        health = service.health
        assert health.state == state and reason in (None, health.reason), (health.reason, health.message)
        return service.settled

    await until(reached)
    return service


async def checks_pass(service, count=3):
    enough = service.health.consecutive_successes + count
    await until(lambda: service.health.consecutive_successes >= enough)


async def failure_of(work):
    with pytest.raises(Failure) as raised:
        await work
    return raised.value


class Caller:
    def __init__(self, owner=None):
        self.account, self.owner = "account", owner or object()
        self.budget, self.patience = Budget(), 600
        self.notifications = []

    def on_notification(self, method, params):
        self.notifications.append((method, decoded(params)))


class BackendCall(SimpleNamespace):
    __hash__ = object.__hash__


async def call(
    service, tool="echo", timeout=30, caller=None, meta=None, account=None, budget=None, can=ABLE, **arguments
):
    """Calls the service's backend, as the pipeline does."""
    params = {"name": tool, "arguments": arguments} | ({"_meta": meta} if meta else {})
    caller = caller or Caller()
    request = BackendCall(
        method="tools/call",
        timeout=timeout,
        deadline=time.monotonic() + timeout,
        deliveries=0,
        capabilities=can,
        budget=budget or Budget(),
        patience=600,
        prepare=lambda _: (params, Entry(tool, b"", b"").headers(arguments)),
        **{name: getattr(caller, name, None) for name in ("owner", "on_notification", "ask")},
        account=account or getattr(caller, "account", ""),
    )
    async with asyncio.timeout(timeout):
        return await service.backend.call(request)


async def times_out(service, server, caller=None):
    """A call that is given up past its deadline, but not before the server has got it."""
    before, connection = len(server.saw("tools/call")), await service.backend.connect()
    params, headers = {"name": "echo", "arguments": {}}, Entry("echo", b"", b"").headers({})
    late = asyncio.create_task(
        connection.call("tools/call", params, headers, caller or Caller(), time.monotonic())
    )
    await until(lambda: len(server.saw("tools/call")) > before)
    assert late.cancel()
    await asyncio.wait([late])


async def said(service, tool="echo", **arguments):
    return decoded(await call(service, tool, **arguments))["content"][0]["text"]


def decoded(fields):
    return {name: msgspec.json.decode(raw) for name, raw in fields.items()}
