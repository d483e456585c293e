"""Verdicts and runs in plain words, for logs, errors, the terminal, the status page and the proxy's notices.

Every proxy loads this. What only a person's questions need is in `explaining`, `troubles` and `history`.
"""

from collections import Counter
from collections.abc import Sequence

from idleness.decisions.depth import Depth, DepthChoice, DepthReason
from idleness.decisions.groups import WAKING_MEMBER
from idleness.decisions.losing import Lost
from idleness.decisions.verdict import Blocker, Reason, Verdict
from idleness.durations import Instant, format_duration
from idleness.errors import Cause
from idleness.evidence.leases import Bound, Lapse
from idleness.losses import Loss
from idleness.records.runs import Phase, Refusal, Run, Trigger
from idleness.values import replace
from idleness_adapters.acp.dialects import dialects

_SOURCES = {
    "acp_tool_call": "a tool call",
    "acp_terminal": "a terminal command",
    "acp_request": "a request from the client",
    "acp_agent_request": "a request to the client",
    "acp_permission": "an unanswered permission request",
    "acp_elicitation": "an unanswered question to the user",
    "acp_question": "an unanswered question to the user",
    "acp_url_flow": "a page that the user has yet to finish",
    "acp_background": "background work",
    "acp_marked_background": "work that a tool began in the background",
    "command": "a command that a tool left running",
    "job": "a job",
    "terminal": "a person's terminal",
    "server": "a server",
    "turn": "a turn",
    "acp_subagent": "a subagent",
    "acp_async_task": "an async task",
    "acp_turn": "a turn that the agent started by itself",
    "acp_malformed": "work that a malformed message may stand for",
    "settling": "the wait for a turn that the agent may start",
    "overflow": "more work than can be followed one by one",
    "runtime_work": "reported work",
    "hold": "a hold",
    "child_task": "a child task",
    "wait": "a wait for child tasks",
    "wake_up": "a wake-up still to be delivered",
    **{name: meaning for dialect in dialects() for name, meaning in dialect.sources.items()},
}
_REASONS: dict[str, str] = {
    Reason.CANNOT_REOPEN: "the agent cannot reopen its sessions, so a sleep would lose the conversation",
    Reason.LEASE_ACTIVE: "work is in flight",
    Reason.CHILD_WORK_UNKNOWN: "the lookup of child tasks failed",
    Reason.CHILD_WORK_ACTIVE: "child work is active",
    Reason.TURN_UNKNOWN: "nothing has been reported about the prompt turn",
    Reason.TURN_ACTIVE: "a turn is open",
    Reason.STOP_WOULD_LOSE: "a stop would lose something, and it cannot be frozen",
    Cause.FILE_LOCKED: "one of its processes holds a file lock, which a freeze would never give up",
    Reason.GROUP_ACTIVE: "another member of its group is not idle",
    Reason.IDLE_INTERVAL_PENDING: "the idle interval has not passed",
    Reason.TURN_STALE: "the open turn has gone stale",
    Reason.COMPLETED_TURN_STALE: "the task is done, and its turn has gone quiet",
    Reason.IDLE: "nothing is owed",
    Refusal.WORK_SINCE_FIRST_GATE: "work happened during the snapshot",
    Refusal.WAKE_OWED: "it is wanted awake",
    Refusal.RUNTIME_BUSY: "the runtime answered that it is busy",
    Refusal.NOT_AWAKE: "it is not awake",
    Refusal.MISSING: "it is missing",
    Refusal.RUN_IN_PROGRESS: "another run is in progress",
    Refusal.NOT_DUE: "it is backing off after a failure",
    Refusal.OBSERVING: "it is only being observed",
    Refusal.PAUSED: "sleeps are paused",
    Refusal.THROTTLED: "too many sleeps are under way",
    Refusal.WITHDRAWN: "the request was withdrawn",
}
_BOUNDS = {
    Bound.EXPIRY: "its reporter went silent",
    Bound.CEILING: "it made no progress",
    Bound.MAX_WORK: "it reached max_work",
}
_LOSSES: dict[str, str] = {
    Loss.CONVERSATION: "a conversation that cannot be reopened",
    Loss.TIMER: "a pending timer",
    Loss.PERMISSION: 'a permission that was answered "always"',
    Loss.QUESTION: "a question that waits for its answer",
    Loss.UNSEEN: "whatever lives where its command leads",
    Loss.DRAFT: "what has been typed and not sent",
    Loss.SETTING: "what was chosen in its menus",
    Loss.MCP_STATE: "the state of an MCP server",
    Loss.SHELL: "a shell's folder or variables",
    Loss.SERVER: "a server",
    Loss.JOB: "a job",
    Loss.PROCESS: "a process that a tool left running",
}
_GROUNDS = {
    DepthReason.SLEEP_MODE: "sleep_mode says so",
    DepthReason.NO_FREEZE: "it cannot be frozen",
    DepthReason.NOT_LOCAL: "a fleet freezes only if sleep_mode is freeze",
    DepthReason.NO_KNOWN_LOSS: "a stop is not known to lose anything",
    DepthReason.MAY_LOSE: "may_lose allows it",
    DepthReason.FORCED: "the sleep was forced",
    DepthReason.NO_SWAP: "there is no swap for a freeze",
    DepthReason.OPEN_TURN: "its turn is open, and only a stop answers that",
    DepthReason.MAX_FROZEN: "it has been frozen for max_frozen",
    DepthReason.MAX_AWAKE: "its life is near max_awake",
    DepthReason.OUTSIDE: "something else has done that",
}
CAUSES: dict[str, tuple[str, str]] = {
    Cause.UNREACHABLE: ("its engine cannot be reached", "it is tried again by itself"),
    Cause.FORBIDDEN: ("its engine refuses the service", "grant what the log names"),
    Cause.MISSING: ("it is gone, or has lost its label", "bring it back, or delete its record"),
    Cause.REMOVED_ON_STOP: ("a stop would remove the container and its files", "create it without --rm"),
    Cause.TEMPORARY_MOUNT: (
        "a stop would empty a tmpfs or an emptyDir that may hold work",
        "mount a lasting volume there, or set idleness.allow-degraded=true",
    ),
    Cause.FOLDER_NOT_KEPT: (
        "a stop would lose its agent's home, or a folder that is worked in",
        "move that to a lasting volume, or set idleness.allow-degraded=true",
    ),
    Cause.NO_VOLUME: ("a stop would lose its files", "mount a volume claim where the agent works"),
    Cause.VOLUME_DELETED_ON_STOP: (
        "a stop would delete its volume claims",
        "set persistentVolumeClaimRetentionPolicy.whenScaled to Retain",
    ),
    Cause.SEVERAL_REPLICAS: ("it has several replicas, and a wake would bring back one", "scale it to one"),
    Cause.VOLUME_LOST: (
        "its volume claim is gone, so it would wake on an empty disk",
        "restore the claim, or start it by hand",
    ),
    Cause.NO_POD: ("its pod is not being created", "look in its events for a quota or an admission rule"),
    Cause.UNSCHEDULABLE: ("its pod is unschedulable", "make room on a node that can reach its volume"),
    Cause.CANNOT_PULL: ("it cannot pull its image", "check the image's name and the pull secret"),
    Cause.CANNOT_START: ("its container cannot be started", "the service's log has the engine's words"),
    Cause.CRASHING: ("its container is crashing", "read that container's log"),
    Cause.NOT_READY: ("its pod is still not ready", "check its events and its readiness probe"),
}
"""What is wrong, and what to do."""


def source(name: str) -> str:
    return _SOURCES.get(name) or _LOSSES.get(name) or f"work ({name})"


def losses(names: Sequence[Loss]) -> str:
    return " and ".join(_LOSSES[each] for each in names)


def out_of_reach(program: str) -> str:
    return (
        f"`{program}` only leads to the agent, which can be neither seen nor frozen from here, so it is left"
        " awake. Put `idleness run` inside, in front of the agent itself, or use `idleness connect`. If its"
        " conversations outlive the command, `--sleep-mode stop` lets it sleep."
    )


def reason(name: str | None) -> str:
    return _REASONS.get(name or "", name or "")


def bound(name: Bound) -> str:
    return _BOUNDS[name]


def cause(name: str) -> str:
    return "; ".join(CAUSES.get(name, [name]))


def obstacle(name: str) -> str:
    return f"In the way: {cause(name)} ({name})."


def choice(choice: DepthChoice) -> str:
    """Such as `frozen, because a stop would lose a pending timer`."""
    named = losses(choice.losses)
    if choice.ground is DepthReason.KNOWN_LOSS:
        return f"{choice.depth}, because a stop would lose {named}"
    effect = "keeps" if choice.depth is Depth.FROZEN else "loses"
    return f"{choice.depth}, because {_GROUNDS[choice.ground]}" + f"; that {effect} {named}" * bool(named)


def is_notable(choice: DepthChoice) -> bool:
    """A stop that loses nothing needs no words."""
    usual = choice.ground in (DepthReason.SLEEP_MODE, DepthReason.NO_KNOWN_LOSS, DepthReason.MAX_AWAKE)
    return choice.depth is Depth.FROZEN or bool(choice.losses) or not usual


def verdict(verdict: Verdict) -> str:
    if verdict.reason is Reason.IDLE_INTERVAL_PENDING:
        return f"Idle, but {reason(verdict.reason)}."
    lead = "Idle" if verdict.idle else "Not idle" if verdict.conclusive else "Inconclusive"
    return f"{lead}: {reason(verdict.reason)}."


def blocker(blocker: Blocker, now: Instant) -> str:
    """What holds, for how long it has, and when it will end."""
    age = "" if blocker.since is None else f" for {format_duration(now - blocker.since)}"
    left = format_duration((blocker.limit or blocker.until or now) - now)
    if blocker.reason is Reason.IDLE_INTERVAL_PENDING:
        return f"quiet{age}; the idle interval ends in {left}"
    if blocker.reason is Reason.TURN_ACTIVE:
        return f"a turn, open{age}; ends with its answer" + (
            f", or after {left} of silence" * bool(blocker.until)
        )
    if blocker.reason is Reason.STOP_WOULD_LOSE:
        return source(blocker.source) + f"; max_frozen lets it go in {left}" * bool(blocker.limit)
    if blocker.reason is Reason.GROUP_ACTIVE:
        return member(blocker)
    if blocker.reason not in (Reason.LEASE_ACTIVE, Reason.CHILD_WORK_ACTIVE):
        return reason(blocker.reason)

    what = f"{work(blocker.source, blocker.id, blocker.program)}{age}"
    if blocker.until is None:
        return f"{what}; no end is known"
    if blocker.bound is Bound.UNTIL:
        return f"{what}; ends in {left}"
    if not blocker.end_visible:
        return f"{what}; nothing will announce its end, so it holds to the ceiling, in {left}"
    lapses = f"{what}; ends when it finishes" + f", or lapses in {left}" * bool(blocker.limit)
    if blocker.bound is Bound.EXPIRY:
        return f"{lapses} ({format_duration(blocker.until - now)} unless renewed)"
    return lapses


def member(blocker: Blocker) -> str:
    """A receipt keeps no id."""
    who = f"{blocker.id}, of its group," if blocker.id else "a member of its group"
    if blocker.because:
        return f"{who} is not idle: {reason(blocker.because)}"
    return f"{who} is waking" if blocker.source == WAKING_MEMBER else f"{who} cannot be seen into"


def work(name: str, id: str | None = None, program: str | None = None) -> str:
    """Work from this source, such as `a hold (deploy)`. Other ids than these two kinds' are opaque."""
    return source(name) + _aside(id if name in ("hold", "child_task") else None, program and f"`{program}`")


def lapses(lapsed: Sequence[Lapse]) -> str:
    """Such as: a tool call (`make`: it made no progress); a timer x2 (it reached max_work)."""
    counts = Counter((lapse.source, lapse.program, lapse.bound) for lapse in lapsed)
    return "; ".join(
        source(name) + f" x{count}" * (count > 1) + _aside(program and f"`{program}`", _BOUNDS[why])
        for (name, program, why), count in counts.items()
    )


def _aside(*parts: str | None) -> str:
    return f" ({': '.join(filter(None, parts))})" * any(parts)


def failure(run: Run) -> str:
    """Such as `timeout in snapshot`."""
    return " in ".join(filter(None, (run.failure.category, run.failure.action))) if run.failure else ""


def outcome(run: Run) -> str:
    """Why a run ended as it did."""
    if run.failure:
        return failure(run) + (f": {cause(run.reason)}" if run.reason else "")
    if run.queue is not None:
        return f"{len(run.queue)} due, {len(run.deferred)} deferred, {len(run.handoff)} handed off"
    if run.phase is not Phase.COMPLETED:
        return reason(run.reason) if run.finished else ""
    why = reason(run.verdict.reason if run.verdict else run.reason)
    if run.trigger.forced and run.verdict and not run.verdict.idle:
        why = f"the gates were overridden, though {why}"
    if run.trigger is Trigger.MAX_AWAKE:
        why = f"it reached max_awake; {why}"
    if run.choice and is_notable(run.choice):  # What it did lose is named better below.
        why = f"{why}; {choice(replace(run.choice, losses=()) if run.lost else run.choice)}"
    if run.lost:
        return "; ".join(filter(None, (why, f"that ended {lost(run.lost)}"))) + _lapsed(run.lapsed)
    return why + _lapsed(run.lapsed)


def lost(things: Sequence[Lost]) -> str:
    counts = Counter(work(each.what, program=each.program) for each in things)
    return ", ".join(name + f" x{count}" * (count > 1) for name, count in counts.items())


def slept(why: str | None, lapsed: Sequence[Lapse]) -> str:
    return reason(why) + _lapsed(lapsed)


def _lapsed(lapsed: Sequence[Lapse]) -> str:
    """It comes last, because it is a list."""
    return f"; lapsed: {lapses(lapsed)}" * bool(lapsed)
