"""The bounds on callers' processes."""

import pytest

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.apps.bridge import processes as module
from mcpfleet.gateway.ports import Refused
from mcpfleet.upstream.transports.process import Process
from tests.bridge.pod import PLAIN
from tests.support.waiting import eventually_async


async def test_they_are_bounded_and_end_when_nobody_holds_them(monkeypatch):
    monkeypatch.setattr(module, "MAX_PROCESSES", 2)
    monkeypatch.setattr(module, "LINGER_SECONDS", 0.1)
    processes = module.Processes(Process(PLAIN[0], PLAIN[1:]), McpServiceSpec())
    try:
        with processes.use("held", claim=True, release=False) as held:
            with processes.use("abandoned", claim=True, release=False) as abandoned:
                await abandoned.backend.connect()
                with pytest.raises(Refused, match="2 processes"), processes.use("third", True, False):
                    pass
            await eventually_async(
                lambda: list(processes.fleet.services.values()) == [processes.shared, held]
            )
            with processes.use("abandoned", claim=False, release=False) as gone:
                assert gone is None
    finally:
        await processes.fleet.close()
