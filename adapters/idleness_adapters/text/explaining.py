"""All that is said about one workspace, by `status` and `why` and by the status page alike."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from idleness.decisions.depth import Depth, DepthChoice, DepthReason, awake_for
from idleness.decisions.verdict import Reason
from idleness.durations import SECOND, Instant, format_duration, latest
from idleness.errors import Cause
from idleness.evidence import occupants
from idleness.losses import NAMED, Loss
from idleness.policy import Policy, SleepMode
from idleness.records.outlook import Hindrance
from idleness.records.runs import Kind, Phase, Run, Trigger
from idleness.records.states import State
from idleness.values import Value
from idleness_adapters.text import history, sentences, troubles
from idleness_adapters.text.views import WorkspaceView

_HINDRANCES = {
    Hindrance.OBSERVING: "it is only being observed",
    Hindrance.GAVE_UP: "no sleep is attempted until you retry it",
    Hindrance.HAZARD: "a stop would lose its files",
    Hindrance.PAUSED: "scheduled sleeps are paused",
    Hindrance.WAKE_OWED: "a wake has yet to confirm that it runs",
    Hindrance.ALARM: "an alarm rings before its sleep is due",
    Hindrance.TIMER: "its agent's timer is too near",
}
_NO_WORK = Reason.CANNOT_REOPEN, Reason.STOP_WOULD_LOSE
RUNS = 60
"""How many of a workspace's runs are read to explain it."""
_LATE = 10 * SECOND
"""A sleep that has been due for longer than this is not merely about to begin."""


@dataclass(frozen=True)
class Explanation(Value):
    state: str
    verdict: str = ""
    """Empty where it has no bearing."""
    blockers: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    troubles: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    """What a stop would lose, what is done to keep it, and what would let it go."""
    lost: tuple[str, ...] = ()


def explain(view: WorkspaceView, runs: Sequence[Run]) -> Explanation:
    """`runs` are its latest, newest first."""
    if view.ended:
        return Explanation(
            f"The proxy of {view.id} has ended.",
            remarks=(*_of_its_processes(view),),
            lost=(*_of_its_losses(view, runs),),
        )
    remarks = (
        *_of_its_sleep(view),
        *_of_its_times(view),
        *_of_its_group(view),
        *_of_its_past(view, runs),
        *_of_its_processes(view),
    )
    if view.cause is Cause.MISSING:
        state = f"{view.id} is missing. It was last known to be {view.state}."
    else:
        state = f"{view.id} has been {view.state} for {format_duration(view.now - view.state_since)}."
    verdict = sentences.verdict(view.verdict) if view.may_sleep else ""
    kept, lost = (*_of_what_is_kept(view),), (*_of_its_losses(view, runs),)
    return Explanation(
        state, verdict, (*_blockers(view),), remarks, (*troubles.in_full(view, runs),), kept, lost
    )


def in_brief(view: WorkspaceView) -> str:
    """Why it is in its state, and what comes next, in a few words."""
    found = [*troubles.in_brief(view)]
    if view.may_sleep and view.verdict.reason.holds:
        found.append(_what_holds(view))
        if view.verdict.reason is Reason.STOP_WOULD_LOSE:
            limits = [each.limit for each in view.verdict.blockers]
            found += _what_is_kept(view, None if None in limits else latest(*limits))
    elif view.sleep_asked:
        found.append("a sleep has been asked for")
    elif view.may_sleep and view.hindrances:
        found.append(f"it stays awake{_until_forced(view)}, because {_hindrances(view)}")
    elif view.sleeps_at is not None:
        found.append(_next_sleep(view, view.sleeps_at))
    elif _depth(view) is Depth.FROZEN:
        found.append("frozen" if view.memory is None else f"frozen, and still holds {size(view.memory)}")
        found += _what_is_kept(view, view.stops_at)
    elif view.memory_freed:
        found.append(f"stopped, which freed {size(view.memory_freed)}")
    if view.forced_at is not None and view.verdict.reason.holds:
        found.append(_forced(view, view.forced_at))
    if view.alarms and view.state is State.ASLEEP:
        found.append(f"an alarm rings in {_left(view, view.alarms[0].at)}")
    return "; ".join(found)


def condition(view: WorkspaceView) -> str:
    """Its state, unless that would mislead."""
    return "ended" if view.ended else "missing" if view.cause is Cause.MISSING else view.state


def activity(view: WorkspaceView) -> str | None:
    """One more word on its state: `frozen`, `working`, `idle`, or `held` for a reason that is no work."""
    if view.state is not State.AWAKE or not view.may_sleep:
        return "frozen" if _depth(view) is Depth.FROZEN else None
    reason = view.verdict.reason
    if not reason.holds:
        return "idle"
    return "working" if reason.conclusive and reason not in (*_NO_WORK, Reason.GROUP_ACTIVE) else "held"


def agent_name(name: str | None) -> str:
    """A package's name loses its scope."""
    return (name or "").rpartition("/")[2]


def agent(view: WorkspaceView) -> str:
    return agent_name(view.agent) + " in a terminal" * view.in_terminal


def connected(view: WorkspaceView) -> str:
    """Who is there now, such as `2 clients, 1 terminal`."""
    counts = {
        "client": sum(each.clients for each in view.attachments),
        "terminal": sum(each.source == "terminal" for each in view.verdict.blockers),
    }
    found = (f"{count} {name}{'s' * (count > 1)}" for name, count in counts.items() if count)
    return ", ".join(found) if view.may_sleep else ""


def folder(view: WorkspaceView) -> str:
    with suppress(ValueError, RuntimeError):  # It is not under the home folder, or there is none.
        return str("~" / Path(view.folder or "").relative_to(Path.home()))
    return view.folder or ""


def size(bytes: int) -> str:
    return f"{bytes / 2**20:,.0f} MiB"


def _depth(view: WorkspaceView) -> Depth | None:
    """On its way down or up, it has none yet, or none any more."""
    return view.depth if condition(view) == State.ASLEEP else None


def _left(view: WorkspaceView, at: Instant) -> str:
    return format_duration(at - view.now)


def _what_holds(view: WorkspaceView) -> str:
    """The verdict's reason and, for work in flight, the first piece of it."""
    reason = sentences.reason(view.verdict.reason)
    if view.verdict.reason is Reason.GROUP_ACTIVE:
        return sentences.member(view.verdict.blockers[0])
    leases = [each for each in view.verdict.blockers if each.reason is Reason.LEASE_ACTIVE]
    if view.verdict.reason is not Reason.LEASE_ACTIVE or not leases:
        return reason
    first, more = leases[0], len(leases) - 1
    return f"{reason}: {sentences.work(first.source, first.id, first.program)}" + f", and {more} more" * (
        more > 0
    )


def _what_is_kept(view: WorkspaceView, until: Instant | None) -> Iterator[str]:
    if view.choice and view.choice.losses:
        ends = f" for {_left(view, until)} more" if until else ""
        yield f"it keeps {sentences.losses(view.choice.losses)}{ends}"
    if setting := _setting_that_lets_go(view):
        yield f"{setting} would let it go"


def _setting_that_lets_go(view: WorkspaceView) -> str | None:
    """None lets go of a conversation."""
    choice = view.choice
    if choice is None or Loss.CONVERSATION in choice.losses or choice.ground is DepthReason.OUTSIDE:
        return None
    if not choice.losses or (choice.depth is Depth.STOPPED and choice.ground is not DepthReason.NO_FREEZE):
        return None
    if _what_may_be_lost(view).sleep_mode is SleepMode.AUTO and set(choice.losses) <= set(NAMED):
        return f"may_lose = {json.dumps(choice.losses)}"
    return 'sleep_mode = "stop"'


def _hindrances(view: WorkspaceView) -> str:
    return ", and ".join(_HINDRANCES[each] for each in view.hindrances)


def _forced(view: WorkspaceView, at: Instant) -> str:
    return f"max_awake forces it to sleep in {_left(view, at)}"


def _until_forced(view: WorkspaceView) -> str:
    """No hindrance outlasts `max_awake`."""
    return "" if view.forced_at is None else f" until {_forced(view, view.forced_at)}"


def _next_sleep(view: WorkspaceView, at: Instant) -> str:
    at = min(at, view.forced_at or at)
    if view.now - at > _LATE:
        return f"its sleep is {format_duration(view.now - at)} overdue"
    when = f"in {_left(view, at)}" if at > view.now else "now"
    return f"it will try again {when}" if view.sleep_failures else f"it sleeps {when}"


def _blockers(view: WorkspaceView) -> Iterator[str]:
    for each in view.verdict.blockers if view.may_sleep else ():
        if each.reason is Reason.IDLE_INTERVAL_PENDING:
            whose = f"{each.id}, of its group, has been " if each.id else ""
            yield f"{whose}quiet for {format_duration(view.now - (each.since or view.now))}"
        else:
            named = each.session not in (None, "", occupants.SESSION) and len(view.sessions) > 1
            yield sentences.blocker(each, view.now) + f" [session {each.session}]" * bool(named)


def _of_its_sleep(view: WorkspaceView) -> Iterator[str]:
    if view.hindrances:
        lead = "Even once that ends, it" if view.verdict.reason.holds else "It"
        yield f"{lead} will stay awake{_until_forced(view)}, because {_hindrances(view)}."
    if view.sleep_asked:
        yield "A sleep has been asked for."
    elif view.sleeps_at is not None:
        yield f"{_next_sleep(view, view.sleeps_at).capitalize()}."
        if view.now - view.sleeps_at > _LATE:
            yield "Its proxy or service may not be running, or may be at one of its limits."
    if view.may_sleep and view.verdict.lapsed:
        yield f"No longer holding: {sentences.lapses(view.verdict.lapsed)}."
    if view.may_sleep and not view.sessions and view.verdict.reason is Reason.TURN_UNKNOWN:
        yield "It stays awake until something reports on it, as `idleness run --server` does."
    if not _keeps_something(view):
        yield from _of_its_depth(view)
    if view.wake_owed and not view.state.running and view.state is not State.WAKING:
        yield "A wake has been asked for."


def _of_its_depth(view: WorkspaceView) -> Iterator[str]:
    if view.choice and _depth(view):
        yield f"It is {sentences.choice(view.choice)}."
    elif view.choice and _is_kept_awake(view):
        yield f"It is kept awake, because a stop would lose {sentences.losses(view.choice.losses)}."
    elif view.choice and view.may_sleep and (kept := _would_stay_awake_for(view, view.choice)):
        yield f"Once idle it would be kept awake, because a stop would lose {sentences.losses(kept)}."
    elif view.choice and view.may_sleep and sentences.is_notable(view.choice):
        yield f"As things stand it would be {sentences.choice(view.choice)}."


def _would_stay_awake_for(view: WorkspaceView, choice: DepthChoice) -> list[Loss]:
    if choice.ground is not DepthReason.NO_FREEZE:
        return []
    return awake_for(choice.losses, _what_may_be_lost(view))


def _what_may_be_lost(view: WorkspaceView) -> Policy:
    """Only these two settings, since a newer service may have others."""
    return Policy().overridden({name: view.policy[name] for name in ("sleepMode", "mayLose")})


def _of_what_is_kept(view: WorkspaceView) -> Iterator[str]:
    if _keeps_something(view):
        yield from _of_its_depth(view)
        if setting := _setting_that_lets_go(view):
            yield f"With {setting} it would be stopped instead."


def _keeps_something(view: WorkspaceView) -> bool:
    choice = view.choice
    return bool(choice and choice.losses and (choice.depth is Depth.FROZEN or _is_kept_awake(view)))


def _is_kept_awake(view: WorkspaceView) -> bool:
    return view.may_sleep and any(each.reason in _NO_WORK for each in view.verdict.blockers)


def unsaved(view: WorkspaceView, runs: Sequence[Run]) -> str | None:
    """If it went down by itself, as in a crash. A proxy's agent keeps its own conversations."""
    ends = (Kind.SLEEP, Kind.OUTSIDE_STOP)
    last = next((each for each in runs if each.kind in ends and each.phase is Phase.COMPLETED), None)
    bare = _depth(view) is Depth.STOPPED and view.snapshot is None and not view.folder
    if bare and last and last.kind is Kind.OUTSIDE_STOP:
        return "It went down without a snapshot, so nothing was saved but what its own disk has kept."
    return None


def _of_its_losses(view: WorkspaceView, runs: Sequence[Run]) -> Iterator[str]:
    if sentence := unsaved(view, runs):
        yield sentence
    if run := next((each for each in runs if each.lost), None):
        ago = format_duration(view.now - run.at)
        yield f"Its latest loss was {ago} ago, by {history.title(run)}: {sentences.lost(run.lost)}."
    if view.losses > 1 or (view.losses and not run):
        yield f"Stops that have lost something: {view.losses}."


def _of_its_times(view: WorkspaceView) -> Iterator[str]:
    if view.stops_at is not None:
        yield f"It will be stopped in {_left(view, view.stops_at)}."
    if view.forced_at is not None and not view.hindrances:
        yield f"{_forced(view, view.forced_at)}."
    if view.timer_at and view.timer_at > view.now and view.choice and view.choice.depth is Depth.FROZEN:
        yield f"Its agent's timer rings in {_left(view, view.timer_at)}, and it will be awake for that."
    for alarm in view.alarms:
        yield f"The alarm {alarm.key} rings in {_left(view, alarm.at)}."


def _of_its_group(view: WorkspaceView) -> Iterator[str]:
    if view.members:
        others = ", ".join(f"{each.id} ({each.state})" for each in view.members)
        yield f"It sleeps and wakes with the group {view.group}: {others}."
    elif view.group:
        yield f"It is the only member of the group {view.group}."


def _of_its_past(view: WorkspaceView, runs: Sequence[Run]) -> Iterator[str]:
    """What has been done to it since its last sleep or wake."""
    closes = 0
    for run in (each for each in runs if each.phase is Phase.COMPLETED):
        ago = f"{format_duration(view.now - run.at)} ago"
        if run.kind is Kind.SESSION_SLEEP and (closes := closes + 1) == 1:
            yield f"One of its sessions was idle, and was closed {ago}. Using it reopens it."
        if run.kind in (Kind.OUTSIDE_STOP, Kind.OUTSIDE_START):
            yield f"{outside(view, run).capitalize()} {ago}" + (
                ", as its runtime reported." if run.trigger is Trigger.DRIFT else "."
            )
        if run.kind in (Kind.SLEEP, Kind.WAKE, Kind.OUTSIDE_STOP, Kind.OUTSIDE_START):
            return


def outside(view: WorkspaceView, run: Run) -> str:
    if run.kind is Kind.OUTSIDE_START:
        return "something else started it"
    return "its agent exited" if view.folder else "something else put it to sleep"


def _of_its_processes(view: WorkspaceView) -> Iterator[str]:
    if view.folder and not view.ended:
        yield f"Its agent {f'is {agent(view)}, in' if view.agent else 'works in'} {folder(view)}."
    if view.memory is not None and _depth(view) is Depth.FROZEN:
        before = f", of {size(view.memory_awake)} when it was awake" if view.memory_awake else ""
        yield f"It still holds {size(view.memory)}{before}."
    elif view.memory_freed:
        yield f"Its sleep has freed {size(view.memory_freed)}."
    elif view.memory:
        yield f"It holds {size(view.memory)}."
    if view.detached:
        listed = ", ".join(f"{each.program} (pid {each.pid})" for each in view.detached)
        yield f"{'A sleep will leave' if view.may_sleep else 'Left'} running: {listed}."
    if view.not_kept:
        yield f"{view.not_kept} is on storage that a stop does not keep."
    if view.opaque:
        yield "The service cannot look inside it, so only its reports show its work."
    for each in view.attachments:
        runs = "stopped" if not each.running else "frozen" if _depth(view) is Depth.FROZEN else "running"
        clients = {0: "no client is", 1: "a client is"}.get(each.clients, f"{each.clients} clients are")
        yield f"Its agent {each.agent!r} is {runs}" + (
            f", and {clients} connected." if view.state.running else "."
        )
