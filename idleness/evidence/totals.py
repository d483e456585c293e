"""The bounds on what all of a workspace's sessions keep together, since each write costs as much as that.

Nothing is refused. The sessions that have the most give way, and the leases that they cannot keep apart are
merged into a few of each kind, which hold for at least as long.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

from idleness.durations import Instant, earliest, latest
from idleness.evidence.leases import Lease
from idleness.evidence.ledger import OVERFLOW
from idleness.evidence.session import Session, work_clock
from idleness.policy import Policy
from idleness.signals import WorkKind
from idleness.values import replace

ALL_LEASES = 512
ALL_PAST = 512
ALL_GENERATIONS = 256
"""Of finished keys."""

_PLAIN, _PATIENT, _TIMED = _MERGED = OVERFLOW, f"{OVERFLOW}:patient", f"{OVERFLOW}:timed"


def within_totals(sessions: Mapping[str, Session], now: Instant, policy: Policy) -> Mapping[str, Session]:
    """However many sessions there are, each may keep three leases, and one of each other thing."""
    if len(sessions) <= 1:
        return sessions  # The fold's own bounds are lower.
    every = sessions.values()
    leases = max(_share([len(each.leases) for each in every], ALL_LEASES), len(_MERGED))
    past = _share([len(each.past) for each in every], ALL_PAST)
    generations = _share([len(each.finished) for each in every], ALL_GENERATIONS)
    cut = {}
    for name, session in sessions.items():
        if len(session.past) > past or len(session.finished) > generations:
            cut[name] = replace(session, past=session.past[-past:], finished=session.finished[-generations:])
        if len(session.leases) > leases:
            cut[name] = _merged(cut.get(name, session), leases - len(_MERGED), now, policy)
    return {**sessions, **cut} if cut else sessions


def _share(sizes: Collection[int], total: int) -> int:
    """The most that any may have, if the small keep what they have, and all must fit in `total`."""
    for taken, size in enumerate(sorted(sizes)):
        if size > (share := total // (len(sizes) - taken)):
            return max(share, 1)
        total -= size
    return max(sizes)


def _merged(session: Session, keep: int, now: Instant, policy: Policy) -> Session:
    kept: dict[str, Lease] = {}
    groups = defaultdict(list)
    for key, lease in session.leases.items():
        if lease.is_over(now, policy):
            continue
        if len(kept) < keep and lease.source != OVERFLOW:
            kept[key] = lease
        else:
            terms = _TIMED if lease.until is not None else _PATIENT if lease.patient else _PLAIN
            groups[terms if lease.kind is WorkKind.OTHER else f"{terms}:{lease.kind}"].append(lease)
    for key, group in groups.items():
        kept[key] = Lease(
            OVERFLOW,
            opened_at=max(each.opened_at + each.suspended for each in group),
            progress_at=max(each.progress_at for each in group),
            renewed_at=max(each.renewed_at for each in group),
            until=latest(*(each.until for each in group)),
            patient=group[0].patient,
            end_visible=False,
            rings_at=earliest(*(each.rings_at for each in group))
            if group[0].kind is WorkKind.TIMER
            else None,
            kind=group[0].kind,
        )
    return replace(session, leases=kept, work_at=work_clock(session, now, policy))
