"""Activity reports: how they are ordered, and what they mean for a session's ledger.

A reporter's clock is never compared with ours. Its times put its own reports in order, and the
ledger counts from when we heard of the work. So a slow clock cannot shorten a lease, and a fast one
cannot pin a workspace.
"""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from idleness.durations import MINUTE, Instant, latest
from idleness.evidence.leases import Bound, Lease
from idleness.evidence.ledger import MAX_LEASES, OVERFLOW, SKEW, TURN, enter, fold, with_leases, worked
from idleness.evidence.session import Activity, Heard, Past, Session
from idleness.losses import Loss
from idleness.policy import Policy
from idleness.signals import AgentEnded, Opened, Progressed, Released, Renewed, WorkKind
from idleness.values import CAMEL_CASE, digest, replace

Count = Annotated[int, Field(ge=0, le=2**53)]
Source = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:/-]{1,64}$")]
WorkState = Literal["inactive", "active", "settling"]

REPORTED = "runtime_work"
"""The key, and the default source, of the one lease that a plain report stands for."""

_RETIRED_EPOCHS = 8
_LIVE = "active", "settling"


class ReportedLease(BaseModel):
    """One of a reporter's leases, with times by the reporter's clock."""

    model_config = CAMEL_CASE | ConfigDict(frozen=True)

    key: Source
    source: Source
    opened_at: Count
    progress_at: Count
    until: Count | None = None
    patient: bool = False
    end_visible: bool = True
    program: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.+?-]{1,32}$")] | None = None
    suspended: Count = 0
    rings_at: Count | None = None
    kind: WorkKind = WorkKind.OTHER


class Report(BaseModel):
    """A session's state, as its reporter sees it. Only `activity` is needed; unknown fields are ignored."""

    model_config = CAMEL_CASE | ConfigDict(frozen=True)

    activity: Activity
    prompt_started_at: Count | None = None
    runtime_work_state: WorkState | None = None
    runtime_work_count: Count | None = None
    runtime_work_source: Source | None = None
    runtime_work_progress_at: Count | None = None

    epoch: Count | None = Field(default=None, description="Grows with each agent process.")
    sequence: Count | None = Field(default=None, description="Grows with each report of one epoch.")
    work_clock: Count | None = Field(default=None, description="Grows when real work happens.")
    sent_at: Count | None = Field(default=None, description="Now, by the clock that timed the leases.")
    leases: list[ReportedLease] | None = Field(default=None, max_length=MAX_LEASES + 2)
    cannot_reopen: bool | None = Field(default=None, description="A stop would lose the conversation.")
    losses: list[Loss] | None = Field(default=None, max_length=16, description="What else it would lose.")

    @model_validator(mode="after")
    def _leases_can_be_ordered_and_timed(self) -> Self:
        if self.leases is not None and (self.sequence is None or self.sent_at is None):
            raise ValueError("leases needs sequence and sentAt")
        return self

    @classmethod
    def of(cls, session: Session, *, epoch: int, sequence: int, now: Instant) -> Self:
        """The whole state of a ledger that is kept beside the agent."""
        leases = [
            ReportedLease(
                key=digest(key),
                source=lease.source,
                opened_at=lease.opened_at,
                progress_at=lease.progress_at,
                until=lease.until,
                patient=lease.patient,
                end_visible=lease.end_visible,
                program=lease.program,
                suspended=lease.suspended,
                rings_at=lease.rings_at,
                kind=lease.kind,
            )
            for key, lease in session.leases.items()
        ]
        return cls(
            activity=session.activity or Activity.IDLE,
            prompt_started_at=session.turn_started_at or latest(*(each.since for each in _turns(session))),
            epoch=epoch,
            sequence=sequence,
            work_clock=session.version,
            sent_at=now,
            leases=leases,
            losses=[*session.losses] or None,
        )


def _turns(session: Session) -> list[Past]:
    """Those that have ended. One that fell between two reports is still news."""
    return [each for each in session.past if each.source == TURN]


def as_one(sessions: Mapping[str, Session], work: int, policy: Policy) -> Session:
    """Several ledgers as one, which holds for as long as any of them does. `work` counts work in all."""
    leases = [
        (digest(name, key), lease) for name, each in sessions.items() for key, lease in each.leases.items()
    ]
    # If there are too many, those that could last longest stand for the rest, after any of a known kind.
    leases.sort(key=lambda item: (item[1].kind is WorkKind.OTHER, -item[1].limit(policy)))
    turns = [each for each in sessions.values() if each.turn_open]
    return Session(
        turns[0].activity if turns else Activity.IDLE,
        version=work,
        turn_started_at=latest(*(each.turn_started_at for each in turns)),
        leases=dict(leases[:MAX_LEASES]),
        past=tuple(turn for each in sessions.values() for turn in _turns(each)[-1:]),
        losses=tuple(dict.fromkeys(loss for each in sessions.values() for loss in each.losses)),
    )


def fold_report(session: Session, report: Report, now: Instant, policy: Policy) -> Session:
    """The session after `report`, which may be late, repeated or from an earlier agent process."""
    after = _fold_state(session, report, now, policy)
    losses = (*[Loss.CONVERSATION] * bool(report.cannot_reopen), *(report.losses or ()))
    if after is session or not (losses or after.losses):
        return after
    return replace(after, losses=losses, losses_at=now if losses else None)


def _fold_state(session: Session, report: Report, now: Instant, policy: Policy) -> Session:
    heard = session.heard or Heard()
    if report.sequence is None:
        session, heard = _fold_turn(session, heard, report, now)
        session, heard = _fold_lease(session, heard, report, now, policy, ordered=False)
        return replace(session, heard=heard)

    epoch = report.epoch or 0
    if epoch != heard.epoch:
        if not _succeeds(report, heard, now, policy):
            # If it may be alive, it may have done work that a snapshot lacks.
            return worked(session, now) if _outranks(epoch, heard) else session
        retired = heard.retired
        if heard.epoch is not None and epoch not in retired:  # One that comes back may be the dead one.
            retired = (*retired[1 - _RETIRED_EPOCHS :], heard.epoch)
        heard = Heard(epoch=epoch, retired=retired)
        session = worked(fold(session, AgentEnded(), now, policy), now)
    elif report.sequence < heard.sequence:
        return session
    elif report.sequence == heard.sequence:
        return fold(session, Renewed(), now, policy)
    elif heard.at is None and report.work_clock == heard.work_clock:
        # The last words of a stopped machine, or the first of a thawed one: nothing has happened since.
        return replace(session, heard=replace(heard, sequence=report.sequence))
    elif report.work_clock == heard.work_clock and report.activity is Activity.IDLE and report.leases == []:
        # Whatever has ended did so without any work, as when a stop kills the agent. That calls for no wake.
        session = fold(session, AgentEnded(), now, policy)

    session = _enter(session, report.activity, now)
    if report.leases is None:
        session, heard = _fold_lease(session, heard, report, now, policy, ordered=True)
    else:
        session = _adopt_leases(session, report, now, policy)
    clock = report.work_clock or 0
    if clock > heard.work_clock or _newer(report.prompt_started_at, heard.prompt_started_at, now):
        session = worked(session, now)
    started = report.prompt_started_at or heard.prompt_started_at
    heard = replace(heard, sequence=report.sequence, work_clock=clock, prompt_started_at=started, at=now)
    return replace(session, heard=heard)


def awaiting_progress(session: Session, now: Instant, policy: Policy) -> dict[str, Lease]:
    """The leases that only progress can lengthen or revive: their reporter lives, and they have a ceiling."""
    return {
        key: lease
        for key, lease in session.leases.items()
        if Bound.CEILING in (bounds := lease.bounds(policy))
        and now < min(bounds[Bound.EXPIRY], bounds[Bound.MAX_WORK])
    }


def fold_effort(session: Session, now: Instant, policy: Policy) -> Session:
    """The whole workspace did real work. That says nothing of its reporter, so it renews nothing."""
    moved = {
        key: replace(each, progress_at=now) for key, each in awaiting_progress(session, now, policy).items()
    }
    return worked(session, now, leases={**session.leases, **moved}) if moved else session


def _succeeds(report: Report, heard: Heard, now: Instant, policy: Policy) -> bool:
    """Whether a report of another epoch is from the live agent process, and not a voice from the past.

    Epochs are often start times, and a replacement machine's clock may be behind its predecessor's. So a
    lower one succeeds one that is silent. But it may only have been a late report, so the higher one is not
    retired for good: it comes back if it tells of work, or once the lower one is silent in its turn.
    """
    epoch = report.epoch or 0
    silent = heard.at is None or now - heard.at >= policy.lease
    if epoch not in heard.retired:
        return silent or _outranks(epoch, heard)
    busy = report.activity is not Activity.IDLE or report.leases or _work_state(report) in _LIVE
    return _outranks(epoch, heard) and bool(silent or busy)


def _outranks(epoch: int, heard: Heard) -> bool:
    return heard.epoch is None or epoch > heard.epoch


def _work_state(report: Report) -> WorkState | None:
    return report.runtime_work_state or ("active" if report.runtime_work_count else None)


def _newer(said: Instant | None, known: Instant | None, now: Instant, *, ends: bool = False) -> bool:
    if said is None or known is None:
        return said is not None
    # One time far in the future must not silence a reporter whose clock has been put right since.
    # But a late report looks the same while our own clock is behind, so it is not believed if it `ends` work.
    corrected = not ends and known > now + MINUTE and abs(said - now) < MINUTE // 2
    return said > known or corrected


def _enter(session: Session, activity: Activity, now: Instant) -> Session:
    entered = enter(session, activity, now)
    return replace(entered, prompted_at=now) if entered.turn_open and not session.turn_open else entered


def _fold_turn(session: Session, heard: Heard, report: Report, now: Instant) -> tuple[Session, Heard]:
    said = report.prompt_started_at
    if _newer(
        said, heard.prompt_started_at, now, ends=session.turn_open and report.activity is Activity.IDLE
    ):
        # A new turn is work, even if we hear of it only when it is over.
        session = worked(_enter(session, report.activity, now), now)
        return session, replace(heard, prompt_started_at=said)
    if said is None or (said == heard.prompt_started_at and session.turn_open):
        return _enter(session, report.activity, now), heard
    return session, heard  # It speaks of an earlier turn, or of one that has ended.


def _fold_lease(
    session: Session, heard: Heard, report: Report, now: Instant, policy: Policy, *, ordered: bool
) -> tuple[Session, Heard]:
    state = _work_state(report)
    said = report.runtime_work_progress_at
    newer = _newer(said, heard.progress_at, now, ends=state == "inactive" and REPORTED in session.leases)
    if state is None or not (ordered or newer or said in (None, heard.progress_at)):
        return session, heard
    updated = replace(heard, progress_at=said if newer else heard.progress_at, work_state=state)
    lease = session.leases.get(REPORTED)

    if state == "inactive":
        session = fold(session, Released(REPORTED, reusable=True), now, policy)
        return worked(session, now) if newer else session, updated
    if lease is None and said is not None and not (newer or ordered):
        return session, heard  # A copy of a report from before the work ended.
    if lease and newer and lease.is_spent(now, policy) and (session.prompted_at or 0) > lease.opened_at:
        # One lease stands for all work, so a later turn's work must not inherit a spent `max_work`.
        session, lease = fold(session, Released(REPORTED, reusable=True), now, policy), None
    if lease is None:
        return fold(session, Opened(REPORTED, report.runtime_work_source or REPORTED), now, policy), updated
    if newer or state != heard.work_state:
        return fold(session, Progressed(REPORTED), now, policy), updated
    renewed = {**session.leases, REPORTED: replace(lease, renewed_at=now)}
    return with_leases(session, renewed, now, policy), updated


def _adopt_leases(session: Session, report: Report, now: Instant, policy: Policy) -> Session:
    """Take the reporter's leases for ours, keeping their ages. A delay in transit only lengthens them."""
    shift = now - (report.sent_at or now)
    # What was merged for want of room is told afresh. Only the progress that we measured for it is kept.
    merged = {key: lease for key, lease in session.leases.items() if lease.source == OVERFLOW}
    measured_at = merged[OVERFLOW].progress_at if OVERFLOW in merged else 0

    def progress_of(told: ReportedLease) -> Instant:
        at, known = told.progress_at + shift, session.leases.get(told.key)
        if known is None:
            return min(max(at, measured_at), now)
        # A time in the reporter's own future is from before its clock was set back, and so is no news.
        return known.progress_at if at > now + SKEW else min(at, now)

    leases = {
        told.key: Lease(
            told.source,
            opened_at=min(told.opened_at + shift, now),
            progress_at=progress_of(told),
            renewed_at=now,
            until=None if told.until is None else told.until + shift,
            rings_at=None if told.rings_at is None or told.until is None else told.rings_at + shift,
            patient=told.patient,
            kind=told.kind,
            end_visible=told.end_visible,
            program=told.program,
            suspended=min(told.suspended, max(0, now - told.opened_at - shift)),
        )
        for told in report.leases or ()
    }
    for key in [key for key in session.leases if key not in leases]:
        if key not in merged:
            session = fold(session, Released(key, reusable=True), now, policy)
        elif merged[key].is_live(now, policy):
            session = worked(session, now)
    for key, lease in leases.items():
        if known := session.leases.get(key):
            # Its opening is fixed once heard, or a reporter could put off `max_work` for ever.
            # And we may have measured progress that the reporter cannot see.
            progress_at = max(lease.progress_at, min(known.progress_at, now))
            # It can have been suspended only while it was silent.
            suspended = min(lease.suspended, known.suspended + now - known.renewed_at)
            leases[key] = replace(
                lease, opened_at=known.opened_at, progress_at=progress_at, suspended=suspended
            )
        elif lease.is_live(now, policy):
            session = worked(session, now)
    return with_leases(session, leases, now, policy)
