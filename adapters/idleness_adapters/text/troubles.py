"""What has gone wrong with a workspace, what follows from that, and what to do."""

from collections.abc import Iterator, Sequence

from idleness.durations import Instant, format_duration
from idleness.errors import Cause
from idleness.records.outlook import Hindrance
from idleness.records.runs import Category, Kind, Run, Trigger
from idleness.records.schedule import Attention
from idleness.records.states import State
from idleness_adapters.text import history, sentences
from idleness_adapters.text.views import WorkspaceView

_FLAGS = {
    Attention.SLEEP_FAILING: "its sleeps keep failing",
    Attention.WAKE_FAILING: "its wakes keep failing",
    Attention.BLOCKED: "it has been kept awake for long",
    Attention.MISSING: "it is missing",
    Attention.REPORTING_ASLEEP: "it goes on reporting, so something else may have started it",
    Attention.BAD_LABEL: "it has a label that cannot be used",
    Attention.UNREADABLE: "its record cannot be read",
}
_FOR_FLAGS = {
    Attention.BLOCKED: "end what holds it, if that is stuck. A retry only clears the flag.",
    Attention.REPORTING_ASLEEP: "if it is running, wake it here, or it will never be stopped."
    " If its reporter runs elsewhere, end that, and retry.",
    Attention.BAD_LABEL: "correct the label, and the flag clears by itself.",
}
_FOR_FAILURES = {
    Category.RUNTIME_ERROR: "mend what that text names",
    Category.TIMEOUT: "check the provider, and raise runtime_timeout if honest calls need longer",
    Category.DEGRADED_SNAPSHOT: "make what that text names readable, or set allow_degraded",
    Category.FENCED: "see that only one database steers it, and clear the runtime's stored token",
    Category.STORE_UNAVAILABLE: "look for a full disk, or a long lock on the database",
    Category.OWNER_LOST: "find out why that process died or stalled",
    Category.UNKNOWN: "mend or report the bug, whose stack trace is with that text",
}
_FOR_AN_AGENT = "its agent did not start, so run the agent's command by hand and mend what it complains of"


def in_brief(view: WorkspaceView) -> Iterator[str]:
    if view.ended:
        return
    if silence := not_answering(view):
        yield silence
    for member in view.members:
        if member.cannot_wake:
            yield f"{member.id}, of its group, cannot wake"
    if view.attention:
        yield _FLAGS[view.attention]
    if view.cause:
        yield sentences.CAUSES[view.cause][0]
    if view.wake_failures:
        yield _failed(view.wake_failures, "wake")
        if view.wakes_at is not None:
            yield f"it will try again {_when(view.wakes_at, view)}"
    if view.may_sleep and view.sleep_failures and view.attention is not Attention.SLEEP_FAILING:
        yield _failed(view.sleep_failures, "sleep")


def in_full(view: WorkspaceView, runs: Sequence[Run]) -> Iterator[str]:
    """`runs` are its latest, newest first."""
    if silence := not_answering(view):
        yield f"{silence.capitalize()}."
        if view.folder:
            yield "What to do: resume its editor if that is suspended, or else restart the agent from there."
    yield from of_its_group(view)
    if view.attention:
        yield f"It needs attention: {_FLAGS[view.attention]} ({view.attention})."
    if view.cause:
        yield sentences.obstacle(view.cause)
    if view.wake_failures:
        again = "" if view.wakes_at is None else f", and it will try again {_when(view.wakes_at, view)}"
        yield f"{_failed(view.wake_failures, 'wake').capitalize()}{again}."
        yield from _last_failure(view, runs, (Kind.WAKE, Kind.NOTIFY))
    if view.sleep_failures and view.may_sleep:
        stopped = ", so sleeps have stopped until you retry it" * (Hindrance.GAVE_UP in view.hindrances)
        yield f"{_failed(view.sleep_failures, 'sleep').capitalize()}{stopped}."
        yield from _last_failure(view, runs, (Kind.SLEEP,))
    for label, problem in view.bad_labels.items():
        yield f"The label {label} cannot be used: {problem}"
    if view.attention in _FOR_FLAGS:
        yield f"What to do: {_FOR_FLAGS[view.attention]}"


def of_its_group(view: WorkspaceView) -> Iterator[str]:
    for member in view.members:
        if member.cannot_wake:
            more = (
                sentences.obstacle(member.cause) if member.cause else f"`idleness why {member.id}` says more."
            )
            yield f"{member.id}, of its group, cannot wake. {more}"


def not_answering(view: WorkspaceView) -> str | None:
    if view.unanswered_since is None:
        return None
    waited = f"a run has waited for it for {format_duration(view.now - view.unanswered_since)}"
    if view.folder:
        return f"its proxy is not answering: {waited}"
    return f"its service is not answering, or is at one of its limits: {waited}"


def may_delete(view: WorkspaceView) -> bool:
    """Whether its record is all that is left of it."""
    return view.ended or view.cause is Cause.MISSING


def to_retry(view: WorkspaceView, runs: Sequence[Run]) -> Kind | None:
    """What a retry attempts at once. A scheduled sleep that is no longer due waits until it is."""
    if view.wake_failures and not view.state.running and not may_delete(view):
        return Kind.WAKE
    failing = view.sleep_failures and view.state is State.AWAKE and view.may_sleep
    return Kind.SLEEP if failing and (view.verdict.idle or was_asked_for(runs)) else None


def was_asked_for(runs: Sequence[Run]) -> bool:
    """Whether a person asked for the last sleep that failed."""
    failed = next((each for each in runs if each.failure and each.kind is Kind.SLEEP), None)
    return failed is not None and failed.trigger in (Trigger.REQUESTED, Trigger.FORCED)


def may_retry(view: WorkspaceView) -> bool:
    """Whether a retry has a flag or a back-off to clear, or a reason to ask the runtime again."""
    failing = view.wake_failures or (view.sleep_failures and view.may_sleep)
    return not view.ended and bool(failing or view.attention not in (None, Attention.BAD_LABEL))


def _failed(count: int, what: str) -> str:
    return f"its last {what} failed" if count == 1 else f"its last {count} {what}s failed"


def _when(at: Instant, view: WorkspaceView) -> str:
    return f"in {format_duration(at - view.now)}" if at > view.now else "now"


def _last_failure(view: WorkspaceView, runs: Sequence[Run], kinds: Sequence[Kind]) -> Iterator[str]:
    log = (
        "its proxy's standard error, which an editor keeps in its log" if view.folder else "the service's log"
    )
    run = next((each for each in runs if each.failure and each.kind in kinds), None)
    if not (run and run.failure):
        yield f"The error's text is in {log}."
        return
    category = run.failure.category
    yield f"The last time, {history.failure(run.failure.action, category)} ({category})."
    if category is not Category.OWNER_LOST:
        yield f"The error's text is in {log}, under run {run.id}."
    if not view.cause:  # That has its own advice.
        unstarted = view.folder and (run.kind, category) == (Kind.WAKE, Category.RUNTIME_ERROR)
        yield f"What to do: {_FOR_AN_AGENT if unstarted else _FOR_FAILURES[category]}, and retry."
