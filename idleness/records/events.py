"""What a backend acts on. Each event is read from a change of a record, and is stored in the same commit."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

from idleness.decisions.depth import Depth
from idleness.decisions.losing import Lost
from idleness.durations import Instant
from idleness.evidence.ledger import TURN
from idleness.evidence.session import Heard, Session
from idleness.records.runs import Run, Trigger
from idleness.records.schedule import Attention
from idleness.records.states import State
from idleness.records.workspace import Workspace
from idleness.signals import WorkKind
from idleness.values import Value, digest

_NO_SESSION = Session()


class EventKind(StrEnum):
    WOKE = auto()
    TURN_ENDED = auto()
    QUESTION = auto()
    SLEPT = auto()
    LOST = auto()
    FLAGGED = auto()


@dataclass(frozen=True)
class WorkspaceEvent(Value):
    """It holds names and our own words, and nothing that an agent or a person said."""

    id: str
    kind: EventKind
    workspace: str
    labels: Mapping[str, str]
    at: Instant
    session: str | None = None
    depth: Depth | None = None
    attention: Attention | None = None
    run: str | None = None
    trigger: Trigger | None = None
    lost: tuple[Lost, ...] | None = None
    number: int = 0
    """Its place in the stream, or 0 until it has been given one."""
    version: int = 0


def events_of(before: Workspace, after: Workspace, runs: Iterable[Run], now: Instant) -> list[WorkspaceEvent]:
    """Of one commit, which also wrote these `runs`. Their ids sort by time, and then by what came first."""
    return [
        WorkspaceEvent(
            f"{now:011x}{before.version:012x}{digest(after.id)}{place:04x}",
            kind,
            after.id,
            after.registration.labels,
            now,
            **details,
        )
        for place, (kind, details) in enumerate(_changes(before, after, runs))
    ]


def _changes(
    before: Workspace, after: Workspace, runs: Iterable[Run]
) -> Iterator[tuple[EventKind, dict[str, Any]]]:
    moved = before.stage is not after.stage and after.ended_at is None
    if _has_woken(after) and not _has_woken(before) and before.state is not State.STOPPING:
        yield EventKind.WOKE, {"depth": Depth.FROZEN if before.demand.stops else _depth(before)}
    for name in {**before.sessions, **after.sessions}:
        old, new = before.sessions.get(name, _NO_SESSION), after.sessions.get(name, _NO_SESSION)
        if old is new:
            continue
        if _turn_ended(old, new):
            yield EventKind.TURN_ENDED, {"session": name}
        for key, lease in new.leases.items():
            if lease.kind is WorkKind.QUESTION and key not in old.leases:
                yield EventKind.QUESTION, {"session": name}
    for run in runs:
        if run.lost and run.finished and run.workspace_id == after.id:
            yield EventKind.LOST, {"run": run.id, "trigger": run.trigger, "lost": run.lost}
    if moved and after.state is State.ASLEEP and before.state is not State.WAKING:
        yield EventKind.SLEPT, {"depth": _depth(after)}
    if after.schedule.attention not in (None, before.schedule.attention):
        yield EventKind.FLAGGED, {"attention": after.attention}


def _has_woken(workspace: Workspace) -> bool:
    """One that was thawed only to be stopped has not, until that fails or is called off."""
    is_in_passing = workspace.demand.stops and not workspace.sleep_backoff.failures
    return workspace.state.running and workspace.ended_at is None and not is_in_passing


def _depth(workspace: Workspace) -> Depth:
    return Depth.FROZEN if workspace.frozen else Depth.STOPPED


def _turn_ended(old: Session, new: Session) -> bool:
    """A short turn may begin and end between two writes, and the next may already have begun."""
    if old.turn_open and not new.turn_open:
        return True
    if old.past is not new.past and _last_turn(new) > _last_turn(old):
        return True
    return not new.turn_open and _told_of_another(old.heard, new.heard)


def _last_turn(session: Session) -> Instant:
    return max([each.until for each in session.past if each.source == TURN], default=0)


def _told_of_another(old: Heard | None, new: Heard | None) -> bool:
    """A first report, as after a wake, may only repeat what was said before."""
    if old is None or new is None or (old.prompt_started_at is None and old.work_clock < 0):
        return False
    return (new.prompt_started_at or 0) > (old.prompt_started_at or 0)
