"""Runs and their receipts in plain words."""

from idleness.durations import format_duration
from idleness.records.runs import GATES, Action, Category, Kind, Phase, Receipt, Run, Status, Trigger
from idleness_adapters.text import sentences

_KINDS = {
    Kind.SWEEP: "a sweep",
    Kind.SLEEP: "a sleep",
    Kind.WAKE: "a wake",
    Kind.NOTIFY: "a wake-up's delivery",
    Kind.OBSERVED_SLEEP: "a sleep that was only observed",
    Kind.SESSION_SLEEP: "the close of an idle session",
    Kind.AGENT_EXIT: "the end of an agent or its resident",
    Kind.OUTSIDE_STOP: "a stop made outside",
    Kind.OUTSIDE_START: "a start made outside",
    Kind.RETRY: "a retry",
}
_TRIGGERS = {
    Trigger.DUE: "",
    Trigger.REQUESTED: "on request",
    Trigger.FORCED: "by force",
    Trigger.MAX_AWAKE: "by force",
    Trigger.ALARM: "for an alarm or a timer",
    Trigger.MAX_FROZEN: "to turn a freeze into a stop",
    Trigger.GROUP: "with its group",
    Trigger.TAKEOVER: "taken over from a run that was cut short",
    Trigger.DRIFT: "as its runtime reported",
    Trigger.CRASH: "as its agent exited",
    Trigger.EXIT: "as its editor left, or its proxy was told to end",
    Trigger.KILLED: "as its proxy was killed",
}
ACTIONS = {
    Action.BEFORE_SLEEP: "the first gate",
    Action.SNAPSHOT: "the snapshot",
    Action.AFTER_SNAPSHOT: "the second gate",
    Action.VERIFY: "the check of the snapshot",
    Action.AT_STOP: "the third gate",
    Action.STOP: "the stop",
    Action.FREEZE: "the freeze",
    Action.CLOSE_SESSION: "the close",
    Action.INSPECT: "the check of its state",
    Action.WAKE: "the wake",
    Action.NOTIFY: "the delivery",
    Action.RECORD: "the record",
}
_CATEGORIES = {
    Category.RUNTIME_ERROR: "the runtime reported an error",
    Category.TIMEOUT: "the runtime did not answer within runtime_timeout",
    Category.DEGRADED_SNAPSHOT: "the snapshot is incomplete",
    Category.FENCED: "the runtime has seen a newer fencing token",
    Category.STORE_UNAVAILABLE: "the store was unavailable",
    Category.OWNER_LOST: "the process that ran it died or stalled",
    Category.UNKNOWN: "there was an unexpected error",
}


def title(run: Run) -> str:
    """Such as `a sleep, on request`."""
    # Nobody asks for a stop made outside, or for a proxy's agent to crash: they only record it.
    recorded = run.trigger is Trigger.REQUESTED and run.kind not in (Kind.SLEEP, Kind.WAKE)
    return ", ".join(filter(None, (_KINDS[run.kind], "" if recorded else _TRIGGERS[run.trigger])))


def failure(action: Action | None, category: Category) -> str:
    """Such as `the snapshot failed: the runtime reported an error`."""
    return f"{ACTIONS[action] if action else 'it'} failed: {_CATEGORIES[category]}"


def outcome(run: Run) -> str:
    """As `sentences.outcome`, but with no code in it."""
    if run.kind is Kind.RETRY:
        return "its flag, its failures and its back-off were cleared"
    if not run.failure:
        return sentences.outcome(run)
    cause = f"; {sentences.cause(run.reason)}" if run.reason else ""
    return failure(run.failure.action, run.failure.category) + cause


def phase(run: Run) -> str:
    """A run that only changes the record has achieved nothing, so it is not called completed."""
    if run.checkpoint is Action.RECORD:
        return "recorded"
    return "under way" if run.phase in (Phase.ADMITTED, Phase.STARTED) else run.phase


def last_run(run: Run) -> str:
    return f"Last run: {title(run)}: {phase(run)}" + (f"; {why}." if (why := outcome(run)) else ".")


def status(run: Run, receipt: Receipt) -> str:
    """A forced sleep's gates let anything through, so none of them has passed."""
    overridden = run.trigger.forced and receipt.action in GATES and receipt.status is Status.COMMITTED
    return "overridden" if overridden else receipt.status


def took(receipt: Receipt) -> str:
    return "" if receipt.ended_at is None else format_duration(receipt.ended_at - receipt.begun_at)


def grounds(receipt: Receipt) -> str:
    """How it failed, or what it rested on."""
    found = (
        receipt.category and _CATEGORIES[receipt.category],
        receipt.verdict and sentences.reason(receipt.verdict.reason),
        receipt.choice and sentences.choice(receipt.choice),
        receipt.snapshot_id and f"snapshot {receipt.snapshot_id}",
        receipt.wait_id and f"wait {receipt.wait_id}",
    )
    return "; ".join(str(each) for each in found if each)
