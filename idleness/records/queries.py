"""The kinds of record that a store keeps, and the attributes by which it must find them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeAlias, TypeVar

from idleness.durations import Instant
from idleness.records.events import WorkspaceEvent
from idleness.records.runs import Run
from idleness.records.tasks import Task
from idleness.records.usage import UsageDay
from idleness.records.waits import Wait
from idleness.records.workspace import Workspace
from idleness.values import Value


@dataclass(frozen=True)
class Snapshot(Value):
    """A snapshot that a runtime holds. It is recorded before it is taken, so that none is forgotten."""

    id: str
    """The id of the run that took it."""
    workspace_id: str
    runtime: str
    labels: Mapping[str, str]
    fence: int
    reference: str | None = None
    size: int = 0
    released_at: Instant | None = None
    """When it was aborted or superseded."""
    archived_at: Instant | None = None
    """When its workspace was deleted, if it was the last."""
    version: int = 0


@dataclass(frozen=True)
class Switch(Value):
    """A setting that every replica of an owner must see."""

    id: str
    on: bool
    version: int = 0


@dataclass(frozen=True)
class Total(Value):
    """A number that belongs to no workspace."""

    id: str
    amount: int = 0
    version: int = 0

    def plus(self, more: int) -> "Total":
        return Total(self.id, self.amount + more, self.version)


Record: TypeAlias = Workspace | Run | Task | Wait | Snapshot | Switch | Total | WorkspaceEvent | UsageDay
R = TypeVar("R", bound=Record)
T = TypeVar("T")
Due: TypeAlias = Literal["sleep_at", "tend_at"]

INDEXED: Mapping[type, tuple[str, ...]] = {
    Workspace: (
        *("owner", "runtime", "sleep_at", "tend_at", "ended_at"),
        *("state", "reason", "attention", "state_since", "slept_for", "group_name"),
    ),
    Run: ("workspace_id", "archived", "at", "archived_at", "expires_at"),
    Task: ("active_under", "released_at"),
    Wait: ("open_in", "released_at"),
    Snapshot: ("released_at", "archived_at"),
    Switch: (),
    Total: (),
    WorkspaceEvent: ("number", "at"),
    UsageDay: ("day", "closed_at"),
}


@dataclass(frozen=True, slots=True)
class Hints:
    """Which workspaces a caller will keep. It checks each, so a store that ignores this is only slower."""

    among: Mapping[str, Sequence[str]]
    """The values that `state`, `reason` and `attention` may have."""
    ended: bool | None
    containing: tuple[str, ...]
    """Parts of its `idleness.records.selection.search_terms`."""


@dataclass(frozen=True, slots=True)
class Query(Generic[R]):
    """Records of one kind, ordered by one indexed attribute and then by id."""

    kind: type[R]
    where: Mapping[str, str | int] = field(default_factory=dict)
    order: str = "id"
    """Records in which this attribute is None are left out."""
    up_to: int | None = None
    """The greatest value of `order` to include."""
    after: tuple[str | int, str] | None = None
    """The `order` value and id of the last record of the page before."""
    descending: bool = False
    limit: int | None = None
    hints: Hints | None = None
    """For workspaces in the order of their ids, with no `where`."""


class Listing(list[T]):
    """One page of what was asked for."""

    def __init__(
        self, found: Iterable[T] = (), unreadable: Iterable[str] = (), next: str | None = None
    ) -> None:
        super().__init__(found)
        self.unreadable = list(unreadable)
        """The ids of the records that might belong here, but cannot be read."""
        self.next = next
        """In the order of ids: what the next page comes `after`. None if this is known to be the last."""


@dataclass(frozen=True, slots=True)
class Lane:
    """The workspaces of one owner on one runtime, ordered by one of their due times."""

    owner: str
    runtime: str
    due: Due


@dataclass(frozen=True, slots=True)
class Tally:
    """A count of the workspaces that have the same state, reason and flag."""

    state: str
    reason: str | None
    attention: str | None
    ended: bool
    count: int
    slept_for: int
    state_since: int
    """A sum, like `slept_for`."""
