"""The session ledger: a pure fold of signals.

Signals may be repeated, reordered or lost. Whatever arrives, no lease outlives its bounds, a key
that is known to have finished never opens again, and the state stays bounded.
"""

from collections.abc import Mapping
from typing import Any, TypeVar, assert_never

from idleness.durations import SECOND, Duration, Instant
from idleness.evidence.leases import Lease
from idleness.evidence.session import Activity, Heard, Past, Session, work_clock
from idleness.policy import Policy
from idleness.signals import (
    AgentEnded,
    Computed,
    Named,
    Opened,
    Output,
    Progressed,
    Prompted,
    Released,
    Renewed,
    Resumed,
    Settling,
    Signal,
    TurnEnded,
    TurnStarted,
    WorkKind,
)
from idleness.values import replace

MAX_LEASES = 256
"""Live work beyond this many leases shares one more, under the key `OVERFLOW`.

Work of a known kind has as much room again, so that a flood of calls cannot hide a job or a timer.
"""
REMEMBERED = 4096
"""At least this many finished keys are remembered."""
PAST = 16
"""A session keeps this many ended turns and leases for the timeline."""
SKEW = 2 * SECOND
"""A time that is further ahead than this was read from a clock that has since been set back."""
OVERFLOW = "overflow"
SETTLING = "settling"
TURN = "turn"

_GENERATION = 128

V = TypeVar("V", Session, Lease, Past, Heard)


def fold(session: Session, signal: Signal, now: Instant, policy: Policy) -> Session:
    """The session after `signal`."""
    match signal:
        case Output(key=None):
            return worked(session, now)
        case Output(key=str(key)):
            # A dev server logs for ever, so output counts only while its turn waits for the call.
            lease = session.leases.get(key)
            in_turn = _in_its_turn(session, lease, now, policy) if lease else session.turn_open
            return _progress(session, [key], now, policy) if in_turn else session
        case Opened():
            return _open(session, signal, now, policy)
        case Progressed(key):
            return _progress(session, [key], now, policy)
        case Released(key, reusable):
            return _release(session, key, now, remember=not reusable)
        case Prompted():
            return worked(session, now, prompted_at=now)
        case TurnStarted():
            return enter(session, Activity.PROMPTING, now)
        case TurnEnded():
            return enter(session, Activity.IDLE, now)
        case Computed(since, until):
            unseen = {key: each for key, each in session.leases.items() if each.kind is WorkKind.OTHER}
            born = [key for key, lease in unseen.items() if since <= lease.opened_at <= until]
            return _progress(session, born, now, policy)
        case Named(key, program):
            lease = session.leases.get(key)
            if lease is None or lease.program == program:
                return session
            return replace(session, leases={**session.leases, key: replace(lease, program=program)})
        case Resumed(after):
            return _resume(session, after, now, policy)
        case Settling():
            settling = Lease(SETTLING, now, now, now, until=now + policy.settle)
            return worked(session, now, leases={**session.leases, SETTLING: settling})
        case Renewed():
            session = pulled_back(session, now)  # This comes regularly, even while nothing else does.
            renewed = {key: replace(lease, renewed_at=now) for key, lease in session.leases.items()}
            return with_leases(session, renewed, now, policy) if renewed else session
        case AgentEnded():
            return _end_agent(session, now, policy)
        case _:
            assert_never(signal)  # type: ignore[arg-type]


def worked(session: Session, now: Instant, **changes: Any) -> Session:
    """Move the work clock. Work never moves it backwards: only `pulled_back` does."""
    at = max(now, session.work_at or now)
    return replace(session, work_at=at, version=session.version + 1, **changes)


def pulled_back(session: Session, now: Instant) -> Session:
    """With all that it dates in the future dated now. That is no work. A fixed end keeps its distance."""

    def past(value: V, *names: str) -> V:
        future: dict[str, Any] = {name: now for name in names if (getattr(value, name) or 0) > now + SKEW}
        return replace(value, **future) if future else value

    def moved(lease: Lease) -> Lease:
        after = past(lease, "opened_at", "progress_at", "renewed_at")
        ahead = lease.opened_at - after.opened_at
        if not (lease.until and ahead):
            return after
        return replace(after, until=lease.until - ahead, rings_at=lease.rings_at and lease.rings_at - ahead)

    own = "activity_at", "work_at", "turn_started_at", "prompted_at", "task_ended_at", "losses_at"
    parts = {
        "leases": {key: moved(lease) for key, lease in session.leases.items()},
        "past": tuple([past(each, "since", "until") for each in session.past]),
        "heard": session.heard and past(session.heard, "at"),
    }
    changed: dict[str, Any] = {name: part for name, part in parts.items() if part != getattr(session, name)}
    return past(replace(session, **changed) if changed else session, *own)


def enter(session: Session, activity: Activity, now: Instant) -> Session:
    """Change the prompt state. Repeating the present one is not work."""
    if activity is session.activity:
        return session
    started, past = session.turn_started_at, session.past
    if activity is not Activity.IDLE:
        started = started if session.turn_open else now
    elif started is not None:
        past = _recall(past, Past(TURN, started, now))
        started = None
    return worked(session, now, activity=activity, activity_at=now, turn_started_at=started, past=past)


def with_leases(session: Session, leases: Mapping[str, Lease], now: Instant, policy: Policy) -> Session:
    """Replace the leases without moving the work clock. A revival still aborts a sleep in preparation."""
    revived = any(
        lease.is_live(now, policy) and not session.leases[key].is_live(now, policy)
        for key, lease in leases.items()
        if key in session.leases
    )
    return replace(session, leases=leases, version=session.version + revived)


def without_ended(session: Session, now: Instant, policy: Policy) -> Session:
    """With the leases that no longer hold moved to its past."""
    live, past = {}, session.past
    for key, lease in session.leases.items():
        if lease.is_live(now, policy):
            live[key] = lease
        else:
            past = _recall(past, _ended(key, lease, lease.ends_at(policy)))
    return replace(session, leases=live, past=past)


def _open(session: Session, signal: Opened, now: Instant, policy: Policy) -> Session:
    key, until = signal.key, signal.until
    if until is not None:
        until = max(until, now) + (policy.settle if signal.settles else 0)
    known = session.leases.get(key)
    if known is not None:
        if until is None or until == known.until or known.as_alarm().is_spent(now, policy):
            return session
        return worked(
            session,
            now,
            leases={**session.leases, key: replace(known, until=until, rings_at=signal.rings_at)},
        )
    if _has_finished(session, key):
        return session
    room = MAX_LEASES if signal.kind is WorkKind.OTHER else 2 * MAX_LEASES
    if len(session.leases) >= room:
        session = _drop_spent(session, now, policy)
    if len(session.leases) >= room:
        # Nobody counts the work in it, so no release can end it: it holds to the ceiling.
        shared = session.leases.get(OVERFLOW) or Lease(OVERFLOW, now, now, now, end_visible=False)
        key, lease = OVERFLOW, replace(shared, progress_at=now, renewed_at=now)
    else:
        lease = Lease(
            signal.source,
            now,
            now,
            now,
            until,
            signal.within,
            signal.patient,
            signal.end_visible,
            rings_at=signal.rings_at,
            kind=signal.kind,
        )
    return worked(session, now, leases={**session.leases, key: lease})


def _progress(session: Session, keys: list[str], now: Instant, policy: Policy) -> Session:
    moved = {}
    for key in keys:
        if key not in session.leases and OVERFLOW in session.leases and not _has_finished(session, key):
            key = OVERFLOW
        lease = session.leases.get(key)
        if lease is not None and not lease.is_spent(now, policy):
            moved[key] = replace(lease, progress_at=now, renewed_at=now)
    return worked(session, now, leases={**session.leases, **moved}) if moved else session


def _release(session: Session, key: str, now: Instant, *, remember: bool) -> Session:
    lease = session.leases.get(key)
    if lease is None:
        if remember == _has_finished(session, key):
            return session
        if remember:  # An end can overtake its start.
            return replace(session, finished=_finish(session.finished, key))
        # A role that was dropped as spent is free again.
        return replace(session, finished=tuple(generation - {key} for generation in session.finished))
    leases = dict(session.leases)
    del leases[key]
    finished = _finish(session.finished, key) if remember else session.finished
    past = session.past
    if now - lease.opened_at >= SECOND:
        past = _recall(past, _ended(key, lease, min(now, lease.until or now)))
    return worked(session, now, leases=leases, finished=finished, past=past)


def _resume(session: Session, after: Duration, now: Instant, policy: Policy) -> Session:
    """A timer keeps its time, and the idle interval runs on. Only the bounds on work are moved."""

    def later(at: Instant) -> Instant:
        return max(at, min(at + after, now))

    def moved(lease: Lease) -> Lease:
        until = (
            later(lease.until - policy.settle) + policy.settle
            if lease.source == SETTLING and lease.until
            else lease.until
        )
        return replace(
            lease,
            progress_at=later(lease.progress_at),
            renewed_at=later(lease.renewed_at),
            until=until,
            suspended=lease.suspended + later(lease.opened_at) - lease.opened_at,
        )

    ended = {
        key: lease for key, lease in session.leases.items() if lease.until and lease.until <= now - after
    }
    leases = {key: ended.get(key) or moved(lease) for key, lease in session.leases.items()}
    work_at = later(session.work_at) if session.turn_open and session.work_at else session.work_at
    return with_leases(replace(session, work_at=work_at), leases, now, policy)


def _drop_spent(session: Session, now: Instant, policy: Policy) -> Session:
    leases, finished = dict(session.leases), session.finished
    for key, lease in session.leases.items():
        if lease.is_over(now, policy):
            del leases[key]
            finished = _finish(finished, key)
    return replace(session, leases=leases, finished=finished, work_at=work_clock(session, now, policy))


def _end_agent(session: Session, now: Instant, policy: Policy) -> Session:
    """Nothing is running any more. That is not work, so it must never call for a wake."""
    past = session.past
    for lease in session.leases.values():
        past = _recall(past, Past(lease.source, lease.opened_at, min(now, lease.ends_at(policy))))
    if session.turn_started_at is not None:
        past = _recall(past, Past(TURN, session.turn_started_at, now))
    return replace(
        session,
        work_at=work_clock(session, now, policy),
        activity=session.activity and Activity.IDLE,
        turn_started_at=None,
        leases={},
        finished=(),
        losses=(),
        losses_at=None,
        past=past,
        heard=session.heard and replace(session.heard, at=None),
    )


def _in_its_turn(session: Session, lease: Lease, now: Instant, policy: Policy) -> bool:
    if lease.within is None:
        return session.turn_started_at is not None and session.turn_started_at <= lease.opened_at
    turn = session.leases.get(lease.within)
    return turn is not None and turn.opened_at <= lease.opened_at and turn.is_live(now, policy)


def _has_finished(session: Session, key: str) -> bool:
    return any(key in generation for generation in session.finished)


def _finish(finished: tuple[frozenset[str], ...], key: str) -> tuple[frozenset[str], ...]:
    if finished and len(finished[-1]) < _GENERATION:
        return (*finished[:-1], finished[-1] | {key})
    return (*finished[-REMEMBERED // _GENERATION :], frozenset((key,)))


def _ended(key: str, lease: Lease, at: Instant) -> Past:
    return Past(lease.source, lease.opened_at, at, key if lease.source == WorkKind.HOLD else None)


def _recall(past: tuple[Past, ...], ended: Past) -> tuple[Past, ...]:
    return (*past[1 - PAST :], ended)
