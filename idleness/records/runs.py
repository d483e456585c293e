"""Runs and their receipts: the record of every attempt.

These hold only our own words, numbers and times. What a runtime said goes to the log, under the run's id.
"""

import itertools
import secrets
from dataclasses import dataclass
from enum import StrEnum

from idleness.decisions.depth import Depth, DepthChoice
from idleness.decisions.losing import Lost
from idleness.decisions.verdict import Verdict
from idleness.durations import Instant
from idleness.errors import Cause, Degraded, Fenced, Refused, RuntimeFailure, StoreError
from idleness.evidence.leases import Lapse
from idleness.values import Value, replace

_KEPT = 16
"""A receipt keeps this many of a verdict's blockers and lapses."""
_serial = itertools.count()


class Kind(StrEnum):
    SWEEP = "sweep"
    SLEEP = "sleep"
    WAKE = "wake"
    NOTIFY = "notify"
    OBSERVED_SLEEP = "observed_sleep"
    SESSION_SLEEP = "session_sleep"
    AGENT_EXIT = "agent_exit"
    """A crash in a workspace that runs on."""
    OUTSIDE_STOP = "outside_stop"
    OUTSIDE_START = "outside_start"
    RETRY = "retry"


class Trigger(StrEnum):
    DUE = "due"
    """Time, work or a wait called for it."""
    REQUESTED = "requested"
    FORCED = "forced"
    MAX_AWAKE = "max_awake"
    """Forced, and not even a request for a wake aborts it."""
    ALARM = "alarm"
    MAX_FROZEN = "max_frozen"
    """A thaw, so that it can be stopped."""
    GROUP = "group"
    """Another member of its group was woken, or worked."""
    TAKEOVER = "takeover"
    DRIFT = "drift"
    """The runtime said something other than the record."""
    CRASH = "crash"
    EXIT = "exit"
    """Its proxy's client left, or the proxy was told to end."""
    KILLED = "killed"
    """Its proxy ended without a word."""

    @property
    def forced(self) -> bool:
        return self in (Trigger.FORCED, Trigger.MAX_AWAKE)


class Phase(StrEnum):
    SCHEDULED = "scheduled"
    ADMITTED = "admitted"
    STARTED = "started"
    COMPLETED = "completed"
    ABORTED = "aborted"
    FAILED = "failed"
    BUDGET_CONTINUATION = "budget_continuation"


class Action(StrEnum):
    BEFORE_SLEEP = "before_sleep"
    SNAPSHOT = "snapshot"
    AFTER_SNAPSHOT = "after_snapshot"
    VERIFY = "verify"
    AT_STOP = "at_stop"
    STOP = "stop"
    FREEZE = "freeze"
    CLOSE_SESSION = "close_session"
    INSPECT = "inspect"
    WAKE = "wake"
    NOTIFY = "notify"
    RECORD = "record"


GATES = (Action.BEFORE_SLEEP, Action.AFTER_SNAPSHOT, Action.AT_STOP)


class Status(StrEnum):
    BEGUN = "begun"
    COMMITTED = "committed"
    FAILED = "failed"
    ABANDONED = "abandoned"


class Refusal(StrEnum):
    """Why a sleep did not go ahead, where the verdict is not the cause."""

    WORK_SINCE_FIRST_GATE = "work_since_first_gate"
    WAKE_OWED = "wake_owed"
    RUNTIME_BUSY = "runtime_busy"
    NOT_AWAKE = "not_awake"
    MISSING = "missing"
    RUN_IN_PROGRESS = "run_in_progress"
    NOT_DUE = "not_due"
    OBSERVING = "observing"
    PAUSED = "paused"
    THROTTLED = "throttled"
    WITHDRAWN = "withdrawn"


class Category(StrEnum):
    RUNTIME_ERROR = "runtime_error"
    TIMEOUT = "timeout"
    DEGRADED_SNAPSHOT = "degraded_snapshot"
    FENCED = "fenced"
    STORE_UNAVAILABLE = "store_unavailable"
    OWNER_LOST = "owner_lost"
    UNKNOWN = "unknown"

    @classmethod
    def of(cls, error: Exception) -> "Category":
        known: dict[type[Exception], Category] = {
            Degraded: cls.DEGRADED_SNAPSHOT,
            Fenced: cls.FENCED,
            RuntimeFailure: cls.RUNTIME_ERROR,
            TimeoutError: cls.TIMEOUT,
            StoreError: cls.STORE_UNAVAILABLE,
        }
        return next((category for kind, category in known.items() if isinstance(error, kind)), cls.UNKNOWN)


class SleepRefused(Refused):
    """The workspace stays awake. `reason` is the verdict's, or a `Refusal`."""

    def __init__(self, reason: str, verdict: Verdict | None = None) -> None:
        super().__init__(f"sleep refused: {reason}")
        self.reason = str(reason)
        self.verdict = verdict


@dataclass(frozen=True)
class Receipt(Value):
    """One atomic action, and what it rested on."""

    action: Action
    status: Status
    begun_at: Instant
    ended_at: Instant | None = None
    verdict: Verdict | None = None
    evidence_version: int | None = None
    snapshot_id: str | None = None
    wait_id: str | None = None
    category: Category | None = None
    choice: DepthChoice | None = None
    """For a stop or a freeze: why it is that one."""


@dataclass(frozen=True)
class Failure(Value):
    category: Category
    phase: Phase
    action: Action | None
    checkpoint: Action | None


@dataclass(frozen=True)
class Deferred(Value):
    """A workspace that a sweep looked at and left awake."""

    workspace_id: str
    evidence_version: int
    reason: str
    retry_at: Instant | None


@dataclass(frozen=True)
class Run(Value):
    """One attempt. It is history, never authority: whoever comes next rereads the workspace."""

    id: str
    kind: Kind
    trigger: Trigger
    workspace_id: str | None
    policy_digest: str
    created_at: Instant
    phase: Phase = Phase.SCHEDULED
    admitted_at: Instant | None = None
    ended_at: Instant | None = None
    fence: int | None = None
    reason: str | None = None
    """A verdict's reason or a `Refusal`. For a failure, the runtime's `Cause` if it gave one."""
    receipts: tuple[Receipt, ...] = ()
    checkpoint: Action | None = None
    """The last action that was committed."""
    failure: Failure | None = None
    lapsed: tuple[Lapse, ...] = ()
    """For a sleep: the leases whose work it may have ended."""
    continues: str | None = None
    """The run that this one took over from."""
    queue: tuple[str, ...] | None = None
    """For a sweep: the workspaces that were due; None if it never got as far as asking."""
    deferred: tuple[Deferred, ...] = ()
    handoff: tuple[str, ...] = ()
    expires_at: Instant | None = None
    """For a live sweep: when to take its owner for dead."""
    archived_at: Instant | None = None
    workspace_name: str | None = None
    """Set in the archive alone, where there is no workspace left to ask."""
    version: int = 0
    depth: Depth | None = None
    """For a sleep that has passed its gates, and for a failed wake that left the workspace asleep."""
    lost: tuple[Lost, ...] = ()
    """For a stop that has happened: the work that it ended, and the state that it lost."""

    @classmethod
    def new(cls, kind: Kind, trigger: Trigger, workspace: str | None, policy: str, now: Instant) -> "Run":
        # Ids sort by age, also within one millisecond of one process.
        unique = f"{now:011x}{next(_serial) % 16**5:05x}{secrets.token_hex(4)}"
        return cls(unique, kind, trigger, workspace, policy, now)

    @property
    def finished(self) -> bool:
        return self.ended_at is not None

    @property
    def at(self) -> Instant:
        """Indexed: what "newest" goes by."""
        return self.created_at if self.ended_at is None else self.ended_at

    @property
    def archived(self) -> int:
        """Indexed."""
        return int(self.archived_at is not None)

    @property
    def verdict(self) -> Verdict | None:
        """The last gate's."""
        return next((receipt.verdict for receipt in reversed(self.receipts) if receipt.verdict), None)

    @property
    def choice(self) -> DepthChoice | None:
        return next((receipt.choice for receipt in self.receipts if receipt.choice), None)

    def begin_ending(self, choice: DepthChoice | None, now: Instant, snapshot_id: str | None) -> "Run":
        """Open the receipt of a stop or a freeze."""
        depth = choice.depth if choice else Depth.STOPPED
        action, snapshot_id = (Action.FREEZE, None) if depth is Depth.FROZEN else (Action.STOP, snapshot_id)
        receipt = Receipt(action, Status.BEGUN, now, snapshot_id=snapshot_id, choice=choice)
        return replace(self, phase=Phase.STARTED, receipts=(*self.receipts, receipt), depth=depth)

    def admitted(self, now: Instant, fence: int | None = None) -> "Run":
        return replace(self, phase=Phase.ADMITTED, admitted_at=now, fence=fence)

    def begin(
        self, action: Action, now: Instant, *, snapshot_id: str | None = None, wait_id: str | None = None
    ) -> "Run":
        receipt = Receipt(action, Status.BEGUN, now, snapshot_id=snapshot_id, wait_id=wait_id)
        return replace(self, phase=Phase.STARTED, receipts=(*self.receipts, receipt))

    def resting_on(self, verdict: Verdict, evidence_version: int) -> "Run":
        """Note the verdict in the open receipt, without the names that users gave to things."""
        blockers = tuple(replace(blocker, id=None, session=None) for blocker in verdict.blockers[:_KEPT])
        brief = replace(verdict, blockers=blockers, lapsed=verdict.lapsed[:_KEPT])
        receipt = replace(self.receipts[-1], verdict=brief, evidence_version=evidence_version)
        return replace(self, receipts=(*self.receipts[:-1], receipt))

    def close(self, status: Status, now: Instant, category: Category | None = None) -> "Run":
        """End the open receipt, if there is one."""
        if not self.receipts or self.receipts[-1].status is not Status.BEGUN:
            return self
        receipt = replace(self.receipts[-1], status=status, ended_at=now, category=category)
        checkpoint = receipt.action if status is Status.COMMITTED else self.checkpoint
        return replace(self, receipts=(*self.receipts[:-1], receipt), checkpoint=checkpoint)

    def completed(self, now: Instant) -> "Run":
        return self.close(Status.COMMITTED, now).ended(Phase.COMPLETED, now)

    def aborted(self, reason: str, now: Instant) -> "Run":
        return replace(self.close(Status.ABANDONED, now), reason=str(reason)).ended(Phase.ABORTED, now)

    def failed(self, category: Category, now: Instant, cause: Cause | None = None) -> "Run":
        status = Status.ABANDONED if category is Category.OWNER_LOST else Status.FAILED
        action = self.receipts[-1].action if self.receipts else None
        failure = Failure(category, self.phase, action, self.checkpoint)
        return replace(
            self.close(status, now, category), failure=failure, reason=cause and cause.value
        ).ended(Phase.FAILED, now)

    def ended(self, phase: Phase, now: Instant) -> "Run":
        return replace(self, phase=phase, ended_at=now, expires_at=None)
