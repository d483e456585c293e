"""Choosing workspaces by their state, their labels, and the words in their id, name and labels."""

import unicodedata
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
    missing: bool | None = None
    """Whether its runtime has lost it. It then keeps the state that it had."""
    labels: Collection[tuple[str, str]] = ()
    """Keys and values, each of which it has exactly."""
    text: str = ""
    """Words, each of which is part of its id, its name or a label written as `KEY=VALUE`.

    Case and accents do not matter.
    """
    exact: bool | None = None
    """Whether `text` is the whole of its id, its name, a label or a label's value."""

    def matches(self, workspace: Workspace) -> bool:
        hints, terms = self.hints(), search_terms(workspace)
        return (
            all(getattr(workspace, name) in allowed for name, allowed in hints.among.items())
            and self.ended in (None, workspace.ended_at is not None)
            and self.missing in (None, workspace.missing)
            and (self.exact is None or self.exact == self._names(workspace))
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
        if self.missing:
            among["attention"] = [Attention.MISSING]
        words = _folded(self.text).split()
        last = [f"{word}\n" for word in words[-1:] if self.exact]
        labels = (_folded(f"\n{key}={value}\n") for key, value in self.labels)
        return Hints(among, self.ended, (*words, *last, *labels))

    def _names(self, workspace: Workspace) -> bool:
        wholes = *search_terms(workspace).split("\n"), *map(_folded, workspace.registration.labels.values())
        words = _folded(self.text).split()
        return any(each.split() == words and each == each.rstrip() for each in wholes)


def search_terms(workspace: Workspace) -> str:
    """All that a search looks in, a line each."""
    given = workspace.registration
    group = f"{workspace.group_name}\n" if workspace.group_name else ""
    return _folded(f"{workspace.id}\n{given.name or ''}\n{_lines(given.labels)}{group}")


def _lines(labels: Mapping[str, str]) -> str:
    return "".join([f"{key}={value}\n" for key, value in labels.items()])


def _folded(text: str) -> str:
    if not text.isascii():
        text = "".join(each for each in unicodedata.normalize("NFKD", text) if not _is_accent(each))
    return text.casefold().replace("\0", "\ufffd")  # No database is sure to keep a NUL.


def _is_accent(character: str) -> bool:
    """Other scripts' combining marks make other letters."""
    return "\u0300" <= character <= "\u036f"
