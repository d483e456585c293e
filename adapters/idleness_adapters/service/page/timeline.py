"""A workspace's timeline. It judges nothing: the verdict says what holds, and the runs what was done."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from idleness import Blocker, Depth, Lease, Phase, Policy, Reason, Run, Session, State, Workspace
from idleness.durations import Instant, format_duration, latest
from idleness.evidence.leases import Bound
from idleness.evidence.ledger import PAST, TURN
from idleness.evidence.totals import ALL_PAST
from idleness.records.queries import Listing
from idleness.records.runs import Kind, Status, Trigger
from idleness.values import Value
from idleness_adapters.service.page.spans import (
    EARLIER,
    FAILURES,
    GATES,
    LOSSES,
    Mark,
    Span,
    sleep_span,
    work_span,
)
from idleness_adapters.text import explaining, history, sentences
from idleness_adapters.text.views import WorkspaceView

_NAMED_ROWS = 12
"""Beyond this many, holds and children share a row for each kind."""


@dataclass(frozen=True)
class Timeline(Value):
    spans: list[Span]
    now: Instant
    known_since: Instant | None
    """Set if older runs are left out. Nothing is drawn before it, so no gap is a false one."""
    focus: tuple[Instant | None, Instant | None]
    """From the oldest work that is remembered to the last. The rest may be drawn at a smaller scale."""


def timeline(workspace: Workspace, view: WorkspaceView, runs: Listing[Run], policy: Policy) -> Timeline:
    """`runs` are its latest, newest first."""
    now = workspace.ended_at or view.now
    runs_since, work_since = _runs_since(workspace, runs), _work_since(workspace)
    work = _after(latest(runs_since, work_since), [*_work(workspace, view, runs, policy), *_children(view)])
    if len({span.row for span in work}) > _NAMED_ROWS:
        work = [replace(span, row=span.row.partition(" (")[0]) for span in work]
    spans = [*work, *_after(runs_since, [*_marks(runs), *_sleeps(workspace, view, runs)])]
    if work_since and (first := min((span.since for span in spans), default=now)) < work_since:
        note = "other turns and work may have ended in this time: only the latest are kept"
        spans.append(Span(EARLIER, "forgotten", first, work_since, note))
    return Timeline(spans, now, runs_since, (work_since, latest(*(span.until or now for span in work))))


def _after(start: Instant | None, spans: list[Span]) -> list[Span]:
    return [span for span in spans if span.until is None or span.until >= (start or 0)]


def _runs_since(workspace: Workspace, runs: Listing[Run]) -> Instant | None:
    slept = sum((run.kind, run.phase) == (Kind.SLEEP, Phase.COMPLETED) for run in runs)
    if runs.next or slept < workspace.totals.sleeps:
        return runs[-1].at if runs else workspace.state_since
    return None


def _work_since(workspace: Workspace) -> Instant | None:
    ledgers = *workspace.sessions.values(), workspace.own
    full = min(PAST, ALL_PAST // len(ledgers))
    return latest(*(each.past[0].until for each in ledgers if len(each.past) >= full))


def _work(workspace: Workspace, view: WorkspaceView, runs: Sequence[Run], policy: Policy) -> Iterator[Span]:
    lapsed = {(lapse.source, lapse.opened_at): lapse for run in runs for lapse in run.lapsed}
    holding = {
        (each.session, each.id): each for each in view.verdict.blockers if each.reason is Reason.LEASE_ACTIVE
    }
    ledgers: list[tuple[str | None, Session]] = [*workspace.sessions.items(), (None, workspace.own)]
    for name, session in ledgers:
        for past in session.past:
            lapse = lapsed.get((past.source, past.since))
            yield work_span(past.source, past.since, past.until, lapse.bound if lapse else None, past.name)
        if session.turn_started_at is not None:
            yield _open_turn(session.turn_started_at, name, view)
        for key, lease in session.leases.items():
            blocker = holding.get((name, key))
            if blocker:
                yield _holding(lease, blocker, view, policy)
                continue
            yield (span := _not_holding(key, lease, view, policy))
            if span.until is not None and lease.loss(view.now):
                what = sentences.work(lease.source, program=lease.program)
                yield Span(
                    span.row, "kept", span.until, None, f"{what} no longer holds, but a stop would end it"
                )


def _open_turn(since: Instant, session: str | None, view: WorkspaceView) -> Span:
    span = work_span(TURN, since, None)
    for each in view.verdict.blockers:
        if each.reason is Reason.TURN_ACTIVE and each.session == session:
            return replace(span, note=sentences.blocker(each, view.now))
    return replace(span, kind="lapsed", note="a turn that has gone quiet, and no longer holds")


def _holding(lease: Lease, blocker: Blocker, view: WorkspaceView, policy: Policy) -> Span:
    # After an outage the verdict's end is later than the lease's own. Bounds beyond the limit cannot matter.
    bounds = {bound: at for bound, at in lease.bounds(policy).items() if at == blocker.limit}
    if blocker.bound and blocker.until:
        bounds[blocker.bound] = blocker.until
    span = work_span(lease.source, lease.opened_at, None, id=blocker.id)
    return replace(span, note=sentences.blocker(blocker, view.now), bounds=bounds)


def _not_holding(key: str, lease: Lease, view: WorkspaceView, policy: Policy) -> Span:
    if lease.rings_at and lease.as_alarm().is_live(view.now, policy):
        span = work_span(lease.source, lease.opened_at, None)
        rings = f"rings in {format_duration(lease.rings_at - view.now)}"
        return replace(
            span, kind="pending", note=f"{span.note}, which {rings}, and holds nothing until that is near"
        )
    bound = lease.bound(policy)
    until = min(view.now, lease.ends_at(policy))
    return work_span(lease.source, lease.opened_at, until, None if bound is Bound.UNTIL else bound, key)


def _children(view: WorkspaceView) -> Iterator[Span]:
    for each in () if view.ended else view.verdict.blockers:
        if each.reason is Reason.CHILD_WORK_ACTIVE:
            row, note = sentences.work(each.source, each.id), sentences.blocker(each, view.now)
            yield Span(row, "child", each.since or view.now, None, note)


def _marks(runs: Sequence[Run]) -> Iterator[Span]:
    """One for each attempt to sleep, and one for each failure."""
    for run in runs:
        for each in run.receipts[: -1 if run.failure else None]:
            if each.status is Status.FAILED and each.category and each.ended_at:
                note = f"{history.failure(each.action, each.category)}; it was tried again"
                yield Span(FAILURES, "failed", each.ended_at, each.ended_at, note)
        if run.lost:
            yield Span(
                LOSSES, "lost", run.at, run.at, f"lost by {history.title(run)}: {sentences.lost(run.lost)}"
            )
        if mark := _mark(run):
            row, kind, lead = mark
            yield Span(row, kind, run.at, run.at, f"{lead}: {history.outcome(run)}")


def _mark(run: Run) -> tuple[str, Mark, str] | None:
    if run.failure:
        return FAILURES, "failed", history.title(run)
    if run.kind is Kind.SESSION_SLEEP:
        return "closed sessions", "closed", "an idle session was closed"
    if run.kind is Kind.OBSERVED_SLEEP:
        return GATES, "observed", "it would have slept"
    if run.kind is not Kind.SLEEP or not run.finished or run.trigger is Trigger.TAKEOVER:
        return None
    if run.phase is Phase.ABORTED:
        return GATES, "refused", "a sleep was called off"
    return (
        (GATES, "forced", "a sleep was forced")
        if run.trigger.forced
        else (GATES, "passed", "all three gates passed")
    )


def _sleeps(workspace: Workspace, view: WorkspaceView, runs: Sequence[Run]) -> Iterator[Span]:
    def span(stop: Run, until: Instant | None) -> Span:
        frozen = workspace.frozen if until is None else stop.depth is Depth.FROZEN
        why = explaining.outside(view, stop)
        if stop.kind is Kind.SLEEP:
            why = "a takeover finished its stop; " * (stop.trigger is Trigger.TAKEOVER) + history.outcome(
                stop
            )
        return sleep_span(stop.at, until, why, "frozen" if frozen else "sleep")

    stop: Run | None = None
    for run in reversed(runs):
        if stop and (until := _ends_a_sleep_at(run)):
            yield span(stop, until)
            stop = None
        if run.kind in (Kind.SLEEP, Kind.OUTSIDE_STOP) and run.phase is Phase.COMPLETED:
            stop = run
    if stop and workspace.state in (State.ASLEEP, State.WAKING):
        yield span(stop, workspace.ended_at)
    elif workspace.state is State.ASLEEP and workspace.ended_at is None:
        yield sleep_span(workspace.state_since, None, "the run that began this is not among those shown")


def _ends_a_sleep_at(run: Run) -> Instant | None:
    """As in the totals, a sleep ends when a wake begins, unless that leaves it asleep."""
    if run.kind is Kind.WAKE:
        return None if run.depth else run.admitted_at
    return run.at if run.kind in (Kind.OUTSIDE_START, Kind.OUTSIDE_STOP) else None
