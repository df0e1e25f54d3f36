"""What a borrower connects to: the owner's server, on terms that show nothing of the owner's config."""

from dataclasses import replace
from hashlib import sha256

from mcpfleet.api import names
from mcpfleet.fleet.desired import Blocked, Borrowed, Desired
from mcpfleet.upstream.targets import own_process


def on_loan(borrower: Desired, owner: Desired | None) -> Desired:
    """What a borrower's own backend connects to, or the reason that it cannot."""
    if owner is None:
        target = Blocked("ServiceNotFound", "The service in spec.serviceRef does not exist (yet).")
    elif owner.spec.service_ref or isinstance(owner.target, Borrowed):
        message = "The service in spec.serviceRef is itself borrowed. Name the owner's service."
        target = Blocked("InvalidConfig", message, stalled=True)
    elif owner.suspended:
        target = Blocked("OwnerSuspended", "Its owner has suspended the shared service.", accepted=True)
    elif isinstance(owner.target, Blocked) and not owner.pending:
        target = replace(owner.target, message=OWNERS_TROUBLE, accepted=True)
    else:
        annotations = {
            names.RESTARTED_AT: f"{owner.restarted_at} {borrower.restarted_at}",
            names.REFRESHED_AT: borrower.refreshed_at or "",
            names.SUSPENDED: str(borrower.suspended),
        }
        # A new key is a new process behind a bridge.
        key = sha256(repr((borrower.key, borrower.uid, borrower.restarted_at)).encode()).hexdigest()[:32]
        reached = (
            replace(owner.target, message=_OWNER_IS_STOPPED)
            if isinstance(owner.target, Blocked)
            else own_process(owner.target, key)
        )
        return replace(owner, target=reached, annotations=annotations)
    return replace(borrower, target=target)


_OWNER_IS_STOPPED = "The shared service is not running yet. A call waits for it."
OWNERS_TROUBLE = "The shared service has trouble. Its owner's status has the details."
