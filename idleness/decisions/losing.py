"""What a stop would lose, read from a workspace's ledgers."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from idleness.decisions.classifier import after_grace
from idleness.durations import Instant, latest
from idleness.evidence.ledger import SETTLING, TURN
from idleness.evidence.session import Session, work_clock
from idleness.losses import Loss
from idleness.policy import Policy
from idleness.values import Value, replace

_KEPT = 16


@dataclass(frozen=True)
class Lost(Value):
    """One thing that a stop has ended."""

    what: str
    """A `Loss`, a lease's source, or "turn"."""
    program: str | None = None


def at_risk(
    sessions: Collection[Session], now: Instant, policy: Policy, resumed_at: Instant | None = None
) -> dict[Loss, Instant]:
    """Each loss, with when it would no longer keep the workspace awake if its reporter said no more."""
    found: dict[Loss, Instant] = {}
    for session in sessions:
        said: list[tuple[Loss, Instant, Instant | None]]
        said = [(loss, session.losses_at or 0, None) for loss in session.losses]
        said += [
            (loss, lease.renewed_at, lease.until)
            for lease in session.leases.values()
            if (loss := lease.loss(now))
        ]
        for loss, at, until in said:
            until = until or after_grace(at + policy.lease, at, resumed_at, policy)
            found[loss] = max(until, found.get(loss, 0))
    return found


def idle_at(sessions: Collection[Session], now: Instant, policy: Policy) -> Instant:
    """When a sleep was first due, if nothing holds any more."""
    quiet_since = latest(*(work_clock(each, now, policy) for each in sessions)) or now
    lapses = (lease.limit(policy) for each in sessions for lease in each.leases.values())
    return max((quiet_since + policy.idle_after, *(at for at in lapses if at <= now)))


def lost_by_a_stop(sessions: Collection[Session], now: Instant, policy: Policy) -> tuple[Lost, ...]:
    """For its receipt. Work with no process that has lapsed may well be over, and is not counted."""
    work = [lost for each in sessions for lost in _work_in(each, now, policy)][:_KEPT]
    return (*work, *dict.fromkeys(Lost(loss.value) for each in sessions for loss in each.losses))


def _work_in(session: Session, now: Instant, policy: Policy) -> Iterator[Lost]:
    if session.turn_open:
        yield Lost(TURN)
    for lease in session.leases.values():
        heard = replace(lease, renewed_at=now)  # Nothing renews the leases of one that is frozen.
        if lease.source != SETTLING and (lease.loss(now) or heard.is_live(now, policy)):
            yield Lost(lease.source, lease.program)
