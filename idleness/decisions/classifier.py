"""The one function that decides whether a session is idle."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from idleness.decisions.verdict import Blocker, Reason, Verdict
from idleness.durations import Instant, earliest, latest
from idleness.evidence.leases import Bound, Lapse
from idleness.evidence.session import Activity, Session, work_clock
from idleness.policy import Policy
from idleness.signals import WorkKind
from idleness.values import replace

_RANK = {reason: rank for rank, reason in enumerate(Reason)}
_DEFAULT = Policy()
_UNKNOWN = Blocker(Reason.TURN_UNKNOWN, "prompt")


@dataclass(frozen=True, slots=True)
class Evidence:
    """Everything that is known about one session at one moment."""

    session: Session
    child_work: Sequence[Blocker] | None = ()
    """The children and waits that hold it, from `waits.child_work`; None if the lookup failed."""
    task_done: bool = False
    """The session's own task has completed or failed."""
    task_ended_at: Instant | None = None
    workspace_work_at: Instant | None = None
    """The last work that concerned the whole workspace, such as a wake."""
    requested: bool = False
    """Somebody asked for this sleep, so it need not wait for `idle_after`."""
    resumed_at: Instant | None = None
    """When a suspend or an outage ended. Silence from before then proves nothing."""
    hurry_at: Instant | None = None
    """When the workspace's life nears its end, so that no idle interval lasts beyond it."""
    may_freeze: bool = False
    """A sleep would keep its timers and its questions."""


def classify_session_idleness(evidence: Evidence, now: Instant, policy: Policy = _DEFAULT) -> Verdict:
    """Decide whether nothing is owed to anyone. Pure: the same arguments give the same verdict."""
    if evidence.may_freeze:
        evidence = dataclasses.replace(evidence, session=_if_frozen(evidence.session, now, policy))
    blockers = list(lease_blockers(evidence.session, now, policy, evidence.resumed_at))
    lapsed = _lapsed(evidence.session, blockers, now, policy)
    if evidence.child_work is None:
        blockers.append(Blocker(Reason.CHILD_WORK_UNKNOWN, "child_lookup"))
    else:
        blockers += evidence.child_work
    turn = _turn(evidence, now, policy)
    # The idle interval starts when the work ends, so it is no blocker while other work holds.
    if not turn.reason.idle and not (blockers and turn.reason is Reason.IDLE_INTERVAL_PENDING):
        blockers.append(turn)
    reason = blockers[0].reason if blockers else turn.reason
    retry_at = _last_end(blockers, reason)
    return Verdict(reason.idle, reason.conclusive, reason, retry_at, (*blockers,), lapsed)


def combine(verdicts: Sequence[Verdict], blockers: Sequence[Blocker] = ()) -> Verdict:
    """The verdict on a workspace, which sleeps when all its sessions are idle and nothing else holds."""
    every = [*blockers, *(blocker for verdict in verdicts for blocker in verdict.blockers)]
    reasons = [blocker.reason for blocker in blockers] + [verdict.reason for verdict in verdicts]
    reason = min(reasons, key=_RANK.__getitem__)
    # As in one session, the idle interval blocks only once nothing else does; then the longest counts.
    pending = [blocker for blocker in every if blocker.reason is Reason.IDLE_INTERVAL_PENDING]
    if reason is Reason.IDLE_INTERVAL_PENDING:
        every = [max(pending, key=lambda blocker: blocker.until or 0)]
    else:
        others = [each for each in every if each.reason is not Reason.IDLE_INTERVAL_PENDING]
        every = sorted(others, key=lambda each: _RANK[each.reason])
    lapsed = tuple(lapse for verdict in verdicts for lapse in verdict.lapsed)
    return Verdict(reason.idle, reason.conclusive, reason, _last_end(every, reason), tuple(every), lapsed)


def lease_blockers(
    session: Session, now: Instant, policy: Policy, resumed_at: Instant | None = None
) -> Iterator[Blocker]:
    """One blocker for each live lease."""
    for key, lease in session.leases.items():
        bound, until, limit = lease.outlook(policy)
        if bound is not Bound.UNTIL:
            until = after_grace(until, lease.opened_at, resumed_at, policy)
        if now < until:
            yield Blocker(
                Reason.LEASE_ACTIVE,
                lease.source,
                lease.opened_at,
                until,
                bound,
                limit and max(until, limit),
                lease.end_visible,
                key,
                program=lease.program,
            )


def _lapsed(session: Session, holding: Sequence[Blocker], now: Instant, policy: Policy) -> tuple[Lapse, ...]:
    if len(holding) == len(session.leases):
        return ()
    live = {blocker.id for blocker in holding}
    lapses = (lease.lapse(now, policy) for key, lease in session.leases.items() if key not in live)
    return tuple(filter(None, lapses))


def _if_frozen(session: Session, now: Instant, policy: Policy) -> Session:
    """What a freeze keeps need not hold.

    That is a timer which is further off than `idle_after`, and a question, with the turn that waits for its
    answer, once it has been open for `ceiling`.
    """
    if not session.leases:
        return session
    holding, activity = {}, session.activity
    for key, lease in session.leases.items():
        if lease.kind is WorkKind.QUESTION:
            activity = Activity.IDLE
            if now < lease.progress_at + policy.ceiling:
                holding[key] = replace(lease, patient=False)
        elif (lease.rings_at or now) <= now + policy.idle_after:
            holding[key] = lease.as_alarm()
    return replace(session, leases=holding, activity=activity)


def _turn(evidence: Evidence, now: Instant, policy: Policy) -> Blocker:
    """The rows of the table that concern the prompt turn. A reason that is idle blocks nothing."""
    session = evidence.session
    if session.activity is None:
        return _UNKNOWN
    work_at = latest(work_clock(session, now, policy), evidence.workspace_work_at)
    clock = session.activity_at if work_at is None else work_at
    quiet_since = None if clock is None else latest(clock, evidence.task_ended_at)
    opened_at = session.turn_started_at or session.activity_at

    if session.turn_open and evidence.task_done:
        if quiet_since is None:
            return _UNKNOWN
        until = after_grace(quiet_since + policy.idle_after, quiet_since, evidence.resumed_at, policy)
        reason = Reason.TURN_ACTIVE if now < until else Reason.COMPLETED_TURN_STALE
        return Blocker(reason, "prompt", opened_at, until)
    if session.turn_open:
        if work_at is None or not policy.stale_turn:
            return Blocker(Reason.TURN_ACTIVE, "prompt", opened_at)
        until = after_grace(work_at + policy.stale_turn, work_at, evidence.resumed_at, policy)
        return Blocker(Reason.TURN_ACTIVE if now < until else Reason.TURN_STALE, "prompt", opened_at, until)
    if evidence.task_done or evidence.requested:
        return Blocker(Reason.IDLE, "prompt")
    if quiet_since is None:
        return _UNKNOWN
    until = earliest(quiet_since + policy.idle_after, evidence.hurry_at) or 0
    reason = Reason.IDLE_INTERVAL_PENDING if now < until else Reason.IDLE
    return Blocker(reason, "idle_after", quiet_since, until)


def after_grace(ends_at: Instant, began_at: Instant, resumed_at: Instant | None, policy: Policy) -> Instant:
    """Give work that began before a suspend or an outage one whole `lease` to be heard from."""
    if resumed_at is None or began_at >= resumed_at:
        return ends_at
    return max(ends_at, resumed_at + policy.lease)


def _last_end(blockers: Sequence[Blocker], reason: Reason) -> Instant | None:
    """When the blockers of this reason will all have ended. A child can end at any time, so it has none."""
    ends = [blocker.until for blocker in blockers if blocker.reason is reason]
    return None if reason is Reason.CHILD_WORK_ACTIVE or None in ends else latest(*ends)
