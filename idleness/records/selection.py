"""Choosing workspaces by their state, their labels, and the words in their id, name and labels."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from idleness.decisions.verdict import Reason
from idleness.records.queries import Hints
from idleness.records.schedule import Attention
from idleness.records.states import State
from idleness.records.workspace import Workspace


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    """The workspaces of which all of this is true. What is left out matches any."""

    state: State | None = None
    working: bool | None = None
    """Either way it is awake. True if something holds it; False if it only waits for its sleep."""
    flagged: bool = False
    """It needs attention."""
    ended: bool | None = None
    """Whether its proxy has exited."""
    labels: Collection[tuple[str, str]] = ()
    """Keys and values, each of which it has exactly."""
    text: str = ""
    """Words, each of which is part of its id, its name or a label written as `KEY=VALUE`, in any case."""

    def matches(self, workspace: Workspace) -> bool:
        hints, terms = self.hints(), search_terms(workspace)
        return (
            all(getattr(workspace, name) in allowed for name, allowed in hints.among.items())
            and self.ended in (None, workspace.ended_at is not None)
            and all(part in terms for part in hints.containing)
            and all(workspace.registration.labels.get(key) == value for key, value in self.labels)
        )

    def hints(self) -> Hints:
        among: dict[str, list[str]] = {}
        if self.state:
            among["state"] = [self.state]
        if self.working is not None:
            among["state"] = [State.AWAKE] if self.state in (None, State.AWAKE) else []
            among["reason"] = [reason for reason in Reason if reason.holds == self.working]
        if self.flagged:
            among["attention"] = [*Attention]
        parts = *self.text.split(), *(f"\n{key}={value}\n" for key, value in self.labels)
        return Hints(among, self.ended, tuple(map(_folded, parts)))


def search_terms(workspace: Workspace) -> str:
    """All that a search looks in, a line each."""
    given = workspace.registration
    return _folded(f"{workspace.id}\n{given.name or ''}\n{_lines(given.labels)}")


def _lines(labels: Mapping[str, str]) -> str:
    return "".join([f"{key}={value}\n" for key, value in labels.items()])


def _folded(text: str) -> str:
    return text.casefold().replace("\0", "\ufffd")  # No database is sure to keep a NUL.
