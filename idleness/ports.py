"""What the rules need from the world."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, Protocol, TypeAlias, TypeVar

import anyio

from idleness.durations import SECOND, Duration, Instant
from idleness.errors import Cause
from idleness.evidence.effort import Effort
from idleness.policy import Overrides
from idleness.records.queries import Lane, Query, R, Record, Tally
from idleness.records.runtime_facts import Ability
from idleness.records.tasks import Task
from idleness.records.usage import UsageSum
from idleness.records.waits import Wait
from idleness.records.workspace import Workspace

T = TypeVar("T")


class Clock(Protocol):
    """The only source of time."""

    def now(self) -> Instant: ...

    def move_on_after(self, duration: Duration) -> AbstractContextManager[anyio.CancelScope]:
        """A scope that is cancelled once `duration` has passed."""

    async def sleep(self, duration: Duration) -> None:
        with self.move_on_after(duration):
            await anyio.sleep_forever()

    async def within(self, duration: Duration, call: Callable[[], Awaitable[T]]) -> T:
        """The result of `call`, or `TimeoutError`."""
        with self.move_on_after(duration):
            return await call()
        raise TimeoutError(f"no answer within {duration / SECOND:g}s")


class SystemClock(Clock):
    def now(self) -> Instant:
        return time.time_ns() // 1_000_000

    def move_on_after(self, duration: Duration) -> AbstractContextManager[anyio.CancelScope]:
        return anyio.move_on_after(duration / SECOND)

    async def sleep(self, duration: Duration) -> None:
        await anyio.sleep(duration / SECOND)


class Store(Protocol):
    """Versioned records, and no rules. Any method may raise `StoreError`."""

    async def get(self, kind: type[R], id: str) -> R | None: ...

    async def find(self, query: Query[R]) -> list[R]: ...

    async def commit(self, put: Sequence[Record], delete: Sequence[Record] = ()) -> None:
        """Write all or nothing, durably. Raise `Conflict` unless each record has the version now stored.

        Version 0 means "not stored yet". Each write raises the version. A new workspace starts above every
        version that a deleted one had, because fencing tokens are taken from it.
        """

    async def earliest_due(self, lane: Lane) -> Instant | None: ...

    async def take_due(self, lane: Lane, now: Instant, limit: int, hide_until: Instant) -> list[str]:
        """The ids of the workspaces that are longest due.

        They leave the lane until `hide_until` or their next write, so that other sweeps take other ones.
        That only saves effort: safety rests on claims.
        """

    async def tally(self) -> list[Tally]: ...

    async def usage(
        self, first: Instant, last: Instant, closed_before: Instant, by: str | None
    ) -> list[UsageSum]:
        """The `UsageDay`s of these days, with the value of the label `by`. Those alike may be added up."""


@dataclass(frozen=True, slots=True)
class Call:
    """What a runtime is told with each call."""

    workspace: str
    run: str
    fence: int
    """Never decreases for a workspace.

    Refuse a stop, freeze or wake whose token is below one that you have seen.
    """
    snapshot: str | None
    labels: Mapping[str, str]
    stop_sent_at: Instant | None = None
    """For a wake: when we sent a stop whose end we never saw. It may still be under way."""
    frozen: bool = False
    """For a wake: it was frozen, so it has no snapshot."""
    resident_user: str | None = None
    """For `attach`: the user of the resident that is there. No other user would find it."""


@dataclass(frozen=True, slots=True)
class Saved:
    """A snapshot's reference, and its size in bytes for `gc` to report."""

    reference: str
    size: int = 0


class Presence(StrEnum):
    """The state that a workspace is really in."""

    RUNNING = "running"
    STARTING = "starting"
    """It is meant to run, but is not ready."""
    FROZEN = "frozen"
    STOPPED = "stopped"
    GONE = "gone"
    """Nothing is left to wake, or it is no longer ours to touch."""


@dataclass(frozen=True, slots=True)
class Sighting:
    """What a runtime sees of a workspace."""

    presence: Presence
    instance: str | None = None
    """It changes when somebody restarts or replaces the workspace."""
    fence: int = 0
    """The newest fencing token that the runtime has seen."""
    hazard: Cause | None = None
    """Why it would not be stopped."""
    labels: Mapping[str, str] = field(default_factory=dict)
    policy: Overrides = field(default_factory=dict)
    """The settings that its labels give, as `Policy.overrides` has them."""
    bad_labels: Mapping[str, str] = field(default_factory=dict)
    """What is wrong with each label that could not be read."""
    group: str | None = None
    """The one that its labels name. It is empty if they say that it has none."""
    healthy: bool = True
    """False while it runs, and has a health check that it does not pass."""
    restarts: int = 0
    """How often the runtime has restarted it by itself."""


Listed: TypeAlias = Callable[[Mapping[str, Sighting]], Awaitable[None]]
Watch: TypeAlias = Callable[[Listed, Callable[[str], None]], Awaitable[None]]


@dataclass(frozen=True)
class Abilities:
    """What a runtime can do beyond the four steps that every one has."""

    freeze: Callable[[Call], Awaitable[object]] | None = None
    """Suspends it with its memory, under the same terms as `stop`. Then `wake` resumes it."""
    notify: Callable[[Call, Wait], Awaitable[object]] | None = None
    """Tells a parent that its wait has resolved. It may be called again for one id."""
    keepalive: Callable[[Call], Awaitable[object]] | None = None
    """Renews the provider's own idle timer."""
    discard: Callable[[Call], Awaitable[object]] | None = None
    """Deletes the snapshot of `call.run`. `call.snapshot` is None if it was never finished."""
    flush: Callable[[Call], Awaitable[None]] | None = None
    """Brings the store up to date before each gate, if evidence is written behind."""
    inspect: Callable[[Call], Awaitable[Presence | Sighting]] | None = None
    """Raises if it cannot tell."""
    watch: Watch | None = None
    """See `Inventory`."""
    measure: Callable[[Call], Awaitable[Effort]] | None = None
    """The whole workspace, since its start."""
    attach: Callable[[Call], Awaitable[Any]] | None = None
    """Gives the gateway its way into the workspace, and the agent to run there."""
    enter: Callable[[Call], Awaitable[Any]] | None = None
    """Gives that way, with or without an agent, for a look at all that runs there."""

    @classmethod
    def of(cls, runtime: object) -> "Abilities":
        """Those that it gives as its `abilities`, or else its methods of these names."""
        given = getattr(runtime, "abilities", None)
        return given if isinstance(given, Abilities) else cls.from_methods(runtime)

    @classmethod
    def from_methods(cls, runtime: object) -> "Abilities":
        return cls(*[getattr(runtime, name, None) for name in _ABILITIES])

    @property
    def recorded(self) -> tuple[Ability, ...]:
        """As a workspace's record notes them."""
        return tuple([each for each in Ability if vars(self)[each]])


_ABILITIES = [each.name for each in fields(Abilities)]


class Runtime(Protocol):
    """Whatever can really stop and start a workspace. Any exception, or a time-out, is a failure.

    It may also have a method for any of the `Abilities`, or else give them all as its `abilities`.
    """

    async def snapshot(self, call: Call) -> str | Saved:
        """Save the workspace under a new name, such as `call.run`, and return a reference to it."""

    async def verify(self, call: Call) -> None:
        """Raise unless `call.snapshot` exists and reads back; raise `Degraded` if it is incomplete."""

    async def stop(self, call: Call) -> None:
        """Stop it, or do nothing if it is stopped. Raise `Busy` if it is working, having stopped nothing."""

    async def wake(self, call: Call) -> None:
        """Start it from `call.snapshot`. Never restore over a workspace that is running: just return."""


class Inventory(Runtime, Protocol):
    """A runtime that knows which workspaces it has. They are registered, and their records kept true."""

    async def inspect(self, call: Call) -> Presence | Sighting: ...

    async def watch(self, listed: Listed, changed: Callable[[str], None]) -> None:
        """Await `listed` with every workspace, then call `changed` with the id of each that may have changed.

        After any break, return or raise: it is called again. Never pass on a listing that is incomplete.
        """


class AgentHost(Protocol):
    """Whoever can reach a workspace's resident. Each call stores its answer, and raises if there is none."""

    async def look(self, workspace: Workspace, run: str = "") -> None:
        """Before each gate of that run, and at each `recheck`."""

    async def seal(self, workspace: Workspace, run: str, *, forced: bool) -> None:
        """Before the stop or the freeze: have it deliver nothing more.

        Unless forced, raise `Busy` if it has had work since that run's last look.
        """


class TaskLookup(Protocol):
    """For a host that keeps tasks in its own database. A failure or a time-out is inconclusive."""

    async def task(self, id: str) -> Task | None: ...

    async def children(self, id: str) -> Sequence[Task]:
        """At least the active ones."""
