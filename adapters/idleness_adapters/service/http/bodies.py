"""What requests may hold, with its limits, and the answers that only the API gives."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, field_validator

from idleness import Invalid, Policy, Question, Report, Retention, Run, TaskStatus
from idleness.controller.pruning import Pruned
from idleness.controller.sleep.sleeping import MAX_REFERENCE
from idleness.controller.workspaces import MAX_SESSIONS
from idleness.durations import DAY, MINUTE, Duration, Instant
from idleness.evidence.reports import Count
from idleness.policy import PositiveSpan
from idleness.records.waits import Condition
from idleness.values import CAMEL_CASE, Value
from idleness_adapters.fleet.names import MAX_LABELS, PRINTABLE, Id, LabelKey, LabelValue, WorkspaceId
from idleness_adapters.text.views import WaitView, WorkspaceView

MAX_TASKS = 256
MAX_PAGE = 1000

Reference = Annotated[str, StringConstraints(min_length=1, max_length=MAX_REFERENCE, pattern=PRINTABLE)]

AgentName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]

Label = Annotated[str, StringConstraints(max_length=2048)]

PathId = Annotated[Id, BeforeValidator(unquote)]
NewWorkspaceId = Annotated[WorkspaceId, BeforeValidator(unquote)]


_EAGER = ConfigDict(defer_build=False)
"""A body that is built on its first use has pydantic write a warning into the log."""


class _Body(BaseModel):
    model_config = CAMEL_CASE | _EAGER | ConfigDict(extra="forbid")


class ReportRequest(Report):
    model_config = _EAGER


class ClassifyRequest(Question):
    model_config = _EAGER


class Joining(_Body):
    task_id: Id | None = Field(default=None, description="While this task has active children, it holds.")


class NewSession(Joining):
    id: Id


class Registration(_Body):
    runtime: Id = Field(description="A name from the service's configuration.")
    name: Id | None = None
    labels: dict[LabelKey, LabelValue] | None = Field(default=None, max_length=MAX_LABELS)
    policy: Policy | None = Field(default=None, description="The settings that differ from the service's.")
    group: Id | Literal[""] | None = Field(default=None, description="Its members sleep and wake together.")
    state: Literal["awake", "asleep"] = "awake"
    snapshot: Reference | None = Field(default=None, description="For one that is asleep: what to wake from.")
    sessions: list[NewSession] = Field(default=[], max_length=MAX_SESSIONS)


class SleepRequest(_Body):
    if_due: bool = Field(default=False, description="Also wait for the idle interval, as the scheduler does.")
    force: bool = Field(default=False, description="Ignore the verdict. It still snapshots and verifies.")


class OutsideStop(_Body):
    snapshot: Reference | None = Field(default=None, description="What a wake will be given.")


class HoldRequest(_Body):
    duration: PositiveSpan | None = Field(
        default=None, alias="for", description="Without it, repeat the request every `renewEvery`."
    )
    renewal: bool = Field(default=False, description="Answer 404 if the hold has been released.")


class TicketRequest(_Body):
    duration: PositiveSpan = Field(default=5 * MINUTE, alias="for")
    read_only: bool = Field(default=False, description="It may watch, and send nothing that acts or wakes.")

    @field_validator("duration")
    @classmethod
    def _is_short(cls, duration: Duration) -> Duration:
        if duration > DAY:
            raise ValueError("a ticket lasts at most 24h")
        return duration


class AlarmRequest(_Body):
    at: Count = Field(description="Epoch milliseconds.")


class TaskUpdate(_Body):
    status: TaskStatus
    parent_id: Id | None = None


class WaitRequest(_Body):
    key: Id = Field(description="A repeat with this key gives the same wait.")
    tasks: list[Id] = Field(min_length=1, max_length=MAX_TASKS)
    condition: Condition = Condition.ALL
    deadline: Count | None = Field(default=None, description="Epoch milliseconds; by default in 24 hours.")


class GcRequest(_Body):
    retention: Retention = Field(default=Retention(), description="What differs from the service's.")
    dry_run: bool = False


@dataclass(frozen=True)
class Registered(WorkspaceView):
    token: str | None
    """None if the admin token has changed since it was issued. It still works."""


@dataclass(frozen=True)
class StillWaking(WorkspaceView):
    run: Run


@dataclass(frozen=True)
class Token(Value):
    token: str


@dataclass(frozen=True)
class Ticket(Value):
    ticket: str
    expires_at: Instant


@dataclass(frozen=True)
class Page(Value):
    workspaces: list[WorkspaceView]
    next: str | None
    """Pass it as `after`, until it is None."""
    unreadable: list[str]
    """The ids of the stored workspaces that were passed over, because they cannot be read."""
    matches: int | None = None
    """With `count`: how many pass the filters, on all pages. It stops at 501."""


@dataclass(frozen=True)
class Runs(Value):
    runs: list[Run]
    unreadable: list[str]


@dataclass(frozen=True)
class Waits(Value):
    waits: list[WaitView]


@dataclass(frozen=True)
class Deleted(Value):
    archived_runs: int


@dataclass(frozen=True)
class Collected(Value):
    dry_run: bool
    pruned: dict[str, Pruned]


def fields_of(view: WorkspaceView) -> dict[str, Any]:
    """For the answers that add to a view."""
    return {field.name: getattr(view, field.name) for field in fields(view)}


def key_and_value(label: str) -> tuple[str, str]:
    key, equals, value = label.partition("=")
    if not (key and equals):
        raise Invalid("label", "write it as KEY=VALUE")
    return key, value
