"""The seven states, and what moves a service between them."""

from enum import StrEnum

from mcpfleet.api.names import State

CANNOT_WORK = ("AddressNotAllowed", "InvalidConfig")
"""The reasons for which a service is unreachable after one attempt, since waiting cannot help."""


class Trigger(StrEnum):
    PASSED = "check passed"
    IMPAIRED = "check failed or catalogue partial"
    LOST = "connection lost or attempt failed"
    STALLED = "too many attempts or config cannot work"
    RESET = "new config or waiting for a Secret or Pod"
    SUSPENDED = "suspended"
    DRAINED = "calls finished"


_ACTIVE = {
    Trigger.PASSED: State.HEALTHY,
    Trigger.IMPAIRED: State.WARNING,
    Trigger.LOST: State.RECONNECTING,
    Trigger.STALLED: State.UNREACHABLE,
    Trigger.RESET: State.INITIALIZING,
    Trigger.SUSPENDED: State.DISCONNECTING,
}

# A trigger that a state does not list leaves it as it is.
TRANSITIONS: dict[State, dict[Trigger, State]] = {
    State.INITIALIZING: _ACTIVE,
    State.HEALTHY: _ACTIVE,
    State.WARNING: _ACTIVE,
    State.RECONNECTING: _ACTIVE,
    State.UNREACHABLE: _ACTIVE | {Trigger.LOST: State.UNREACHABLE},
    State.DISCONNECTING: {Trigger.DRAINED: State.DISCONNECTED, Trigger.RESET: State.INITIALIZING},
    State.DISCONNECTED: {Trigger.RESET: State.INITIALIZING},
}

# The conditions besides Accepted, with their status. kstatus reads Reconciling and Stalled before Ready.
CONDITIONS: dict[State, dict[str, bool]] = {
    State.INITIALIZING: {"Ready": False, "Reconciling": True},
    State.HEALTHY: {"Ready": True},
    State.WARNING: {"Ready": True, "Degraded": True},
    State.RECONNECTING: {"Ready": False, "Reconciling": True},
    State.UNREACHABLE: {"Ready": False, "Stalled": True},
    State.DISCONNECTING: {"Ready": False, "Reconciling": True},
    State.DISCONNECTED: {"Suspended": True},
}


def diagram() -> str:
    """The table as a Mermaid diagram, with the transitions that every active state has drawn once."""
    active = [state for state, row in TRANSITIONS.items() if row.keys() == _ACTIVE.keys()]
    shared = {t: to for t, to in _ACTIVE.items() if all(TRANSITIONS[state][t] is to for state in active)}
    lines = ["flowchart LR", f'    active(["any of: {", ".join(active)}"])']
    lines += [f"    active -->|{trigger}| {to}" for trigger, to in shared.items()]
    lines += [
        f"    {state} -->|{trigger}| {to}"
        for state, row in TRANSITIONS.items()
        for trigger, to in row.items()
        if to is not state and not (state in active and trigger in shared)
    ]
    return "\n".join(lines)
