"""Admission: the service's quotas, and the waits that its server has asked for."""

from mcpfleet.gateway.pipeline.call import Call, Outcome, Refusal, Stage, Suspended
from mcpfleet.protocol.errors import Throttled
from mcpfleet.runtime.budget import TLS_BYTES


class Admit(Stage):
    def enter(self, call: Call) -> None:
        service = call.service
        if (service.settings.url or "").startswith("https"):
            call.context.charge.add(TLS_BYTES)  # Each call in flight has a connection of its own.
        service.quota.enter(
            call.context.caller.username, call.route.name, service.owner.quota if service.owner else None
        )

    def leave(self, call: Call, outcome: Outcome) -> None:
        service, caller = call.service, call.context.caller.username
        quota, owners = service.quota, service.owner.quota if service.owner else None
        if type(outcome) is Suspended and outcome.running:
            return outcome.running.add_done_callback(lambda _: quota.leave(caller, owners))
        if type(outcome) is Refusal and outcome.from_server and isinstance(outcome.error, Throttled):
            quota.delay(caller, call.route.name, outcome.error.retry_after)
        return quota.leave(caller, owners)
