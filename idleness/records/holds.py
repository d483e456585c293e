"""Holds: the leases that people and programs take on a whole workspace."""

from idleness.durations import MINUTE, SECOND, Duration, Instant, format_duration
from idleness.errors import Invalid, NotFound, Refused
from idleness.evidence.ledger import MAX_LEASES, fold
from idleness.evidence.session import Session
from idleness.policy import Policy
from idleness.records.workspace import Workspace
from idleness.signals import Opened, Progressed, Released, WorkKind
from idleness.values import replace

HOLD = "hold"
VISIT = "visit"
BY_TICKET = "ticket-"
"""Before the key of a hold that a ticket takes. Those must leave room for the operator's, and for visits."""
_MOST_BY_TICKET, _LONGEST_BY_TICKET = 16, 128 + len(BY_TICKET)


def held(
    workspace: Workspace, key: str, duration: Duration | None, now: Instant, policy: Policy, *, renewal: bool
) -> Workspace:
    if workspace.ended_at is not None:
        raise Refused(f"the owner of workspace {workspace.id!r} has ended")
    if duration is not None and not 0 < duration <= policy.max_work:
        limit = format_duration(policy.max_work)
        raise Invalid("for", f"a hold lasts more than 0s, and at most max_work, which is {limit}")
    # A sleep drops the holds that had expired, and that is no release.
    if renewal and key not in workspace.own.leases and workspace.state.running:
        raise NotFound(f"the hold {key!r} was released")
    own = _with_room(workspace.own, key, duration, now, policy)
    if key not in own.leases and len(own.leases) >= MAX_LEASES:
        raise Refused(f"a workspace may have at most {MAX_LEASES} holds")
    if key.startswith(BY_TICKET) and len(key) > _LONGEST_BY_TICKET:
        raise Invalid("key", f"a ticket's may have at most {_LONGEST_BY_TICKET - len(BY_TICKET)} characters")
    by_ticket = {
        name for name, each in own.leases.items() if name.startswith(BY_TICKET) and each.is_live(now, policy)
    }
    if key.startswith(BY_TICKET) and len(by_ticket - {key}) >= _MOST_BY_TICKET:
        raise Refused(f"tickets may have at most {_MOST_BY_TICKET} holds on a workspace")
    if duration is None:
        own = fold(own, Opened(key, HOLD, patient=True, kind=WorkKind.HOLD), now, policy)
    else:
        own = fold(own, Opened(key, HOLD, now + duration), now, policy)
    return workspace.with_own(fold(own, Progressed(key), now, policy), now)


def released(workspace: Workspace, key: str, now: Instant, policy: Policy) -> Workspace:
    if key not in workspace.own.leases:
        raise NotFound(f"workspace {workspace.id!r} has no hold {key!r}")
    return replace(workspace, own=fold(workspace.own, Released(key, reusable=True), now, policy)).disturbed()


def visit_lasts(policy: Policy) -> Duration:
    return min(max(policy.idle_after // 4, SECOND), MINUTE, policy.max_work)


def _with_room(own: Session, key: str, duration: Duration | None, now: Instant, policy: Policy) -> Session:
    """Without the holds that are over, or that this one replaces."""
    full = len(own.leases) >= MAX_LEASES
    for name, lease in own.leases.items():
        replaced = name == key and (duration is not None or lease.kind is not WorkKind.HOLD)
        in_the_way = full and name != key and not lease.is_live(now, policy)
        if replaced or in_the_way or lease.released_at(now, policy):
            own = fold(own, Released(name, reusable=True), now, policy)
    return own
