"""The one way in, for the library, the proxy and the service alike."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import date

from idleness.controller.admin import SLEPT_BY_DELETED, Admin
from idleness.controller.alarms import Alarms
from idleness.controller.attachments import Attachments
from idleness.controller.events import EventStream
from idleness.controller.groups import Groups
from idleness.controller.health import check_store
from idleness.controller.limits import Limits
from idleness.controller.pruning import Discard, Pruned, Pruner
from idleness.controller.reader import Reader
from idleness.controller.repository import Repository
from idleness.controller.schedule.scheduler import Scheduler
from idleness.controller.sleep.gates import Gates, gated
from idleness.controller.sleep.sleeping import admit_sleep, request_sleep
from idleness.controller.sleep.waking import request_wake
from idleness.controller.tasks import Tasks
from idleness.controller.usage import Usage, read_usage
from idleness.controller.workspaces import DEFAULT_RUNTIME, Workspaces
from idleness.decisions.verdict import Reason, Verdict
from idleness.durations import Duration
from idleness.errors import NotFound, Refused, UnreadableRecord
from idleness.policy import Policy
from idleness.ports import Abilities, AgentHost, Clock, Runtime, Store, SystemClock, TaskLookup
from idleness.records.queries import Listing, Query, Tally, Total
from idleness.records.retention import Retention
from idleness.records.runs import Run, Trigger
from idleness.records.schedule import Attention
from idleness.records.states import State
from idleness.records.workspace import Workspace
from idleness.values import Value

_HOLDING = frozenset(reason for reason in Reason if reason.holds)
_APART = Attention.MISSING, Attention.UNREADABLE
_CONDITIONS = "working", "idle", *(each for each in State if each is not State.AWAKE), *_APART
_LOOKS = 100


@dataclass(frozen=True)
class Summary(Value):
    """The whole fleet in numbers. Workspaces whose owner has ended count only in `ended` and `slept_for`."""

    states: Mapping[str, int]
    reasons: Mapping[str, int]
    attention: Mapping[str, int]
    ended: int
    slept_for: Duration
    paused: bool = False
    working: int = 0
    """Of those that are awake, the ones that something holds."""
    idle: int = 0
    flagged: int = 0
    conditions: Mapping[str, int] = field(default_factory=dict)
    """As `states`, with the same sum. But `awake` is split into `working` and `idle`, and one that is
    `missing` or `unreadable` counts as that alone."""


class SleepController:
    """Puts one owner's workspaces to sleep, and wakes them.

    `runtimes` is one runtime, several by name, or none for a host that calls `gates` itself. Controllers
    with the same `owner` are replicas: any number can share a store.
    """

    def __init__(
        self,
        store: Store,
        runtimes: Runtime | Mapping[str, Runtime] | None = None,
        policy: Policy | None = None,
        *,
        clock: Clock | None = None,
        lookup: TaskLookup | None = None,
        limits: Limits | None = None,
        retention: Retention | None = None,
        owner: str = "service",
    ) -> None:
        self.runtimes = _named(runtimes)
        self.clock, self.policy = clock or SystemClock(), policy or Policy()
        self.retention = retention or Retention()
        self._repo = Repository(store, self.clock, self.policy, owner, self.runtimes)
        self._reader = Reader(self._repo, lookup)
        self.workspaces = Workspaces(self._repo)
        self.tasks = Tasks(self._repo, self._reader)
        self.attachments = Attachments(self._repo)
        self.alarms = Alarms(self._repo)
        self.groups = Groups(self._repo)
        self.events = EventStream(self._repo)
        self.admin = Admin(self._repo, self.retention)
        self._scheduler = Scheduler(self._repo, self._reader, self.tasks, limits or Limits())

    def reconfigure(
        self,
        runtimes: Runtime | Mapping[str, Runtime] | None = None,
        policy: Policy | None = None,
        *,
        limits: Limits | None = None,
        retention: Retention | None = None,
    ) -> None:
        """Use what is given from now on. A run that has begun keeps its runtime, so close none yet."""
        if runtimes is not None:
            self.runtimes = self._repo.runtimes = _named(runtimes)
        self.policy = self._repo.policy = policy or self.policy
        self.retention = self.admin.retention = retention or self.retention
        self._scheduler.reconfigure(limits)

    async def run(self, *, grace: bool = True) -> None:
        """Sleep, wake and notify each workspace when it is due, until cancelled. It outlasts outages.

        It also watches each runtime that is an `Inventory`.
        Work from before the start gets one `lease` of `grace`, because its reports may have gone unheard.
        """
        if grace:
            self.resumed()
        await self._scheduler.run()

    async def sweep(self) -> None:
        """Do what is due now, and wait for it: `run` for hosts that have a scheduler of their own."""
        await self._scheduler.once()

    def resumed(self) -> None:
        """Say that reports could not reach us until now. `run` notices that by itself."""
        self._repo.outages.resumed()

    async def verdict(self, id: str) -> Verdict:
        return (await self.inspect(id))[1]

    async def inspect(self, id: str) -> tuple[Workspace, Verdict]:
        """The workspace, and the verdict on it from fresh evidence."""
        return await self._reader.read(id)

    async def judge(self, workspace: Workspace) -> Verdict:
        """The verdict on a workspace that has just been read, as for a listing."""
        return await self._reader.judge(workspace, self.clock.now())

    async def is_ready(self, workspace: Workspace) -> bool | None:
        """Whether it really runs, and passes any health check. None if its runtime cannot tell."""
        from idleness.controller.inventory.drift import is_ready  # Late, as in the scheduler.

        return await is_ready(self._repo, workspace)

    async def sleep(self, id: str, *, if_due: bool = False, force: bool = False) -> Run:
        """Try to sleep now, and return the run: completed, aborted or failed.

        It skips `idle_after` unless `if_due`. `force` ignores the verdict, but still snapshots and verifies.
        Raises `SleepRefused` if no run could begin.
        """
        await self._require_ours(id)
        return await self._scheduler.sleep(id, _trigger(if_due, force))

    @asynccontextmanager
    async def gates(self, id: str, *, if_due: bool = True) -> AsyncIterator[Gates]:
        """Claim the workspace for a sleep routine of your own, which calls the three gates.

        Leaving the block after the third records it as asleep. An exception before that leaves it awake,
        as does `Busy` from your stop. Any other leaves it `waking`, for you to settle through `admin`.
        If this controller has a runtime with `freeze`, heed `gates.freezes`.
        """
        async with gated(await admit_sleep(self._repo, id, _trigger(if_due)), self._reader) as gates:
            yield gates

    async def wake(self, id: str) -> Workspace:
        """Ask for a wake, and make one attempt unless another run is in the way. It stays owed until done.

        The same goes for the rest of its group.
        """
        await self._require_ours(id)
        workspace, tend = await self.request_wake(id), self._scheduler.chores.tend
        for each in await self.groups.others(workspace):
            if each.needs_wake and self.owns(each):
                with suppress(NotFound):
                    await tend(each.id, calls=False)
        if not workspace.woken:
            await tend(id, calls=False)
        return await self.workspaces.get(id)

    async def request_sleep(self, id: str, *, if_due: bool = False, force: bool = False) -> Run:
        """Store a sleep for the workspace's owner to carry out, and return its run to poll."""
        return await request_sleep(self._repo, id, _trigger(if_due, force))

    async def request_wake(self, id: str) -> Workspace:
        """Store a wake for the workspace's owner to carry out."""
        workspace = await request_wake(self._repo, id)
        await self.groups.rouse(workspace)
        return workspace

    async def get_run(self, id: str) -> Run:
        return await self._repo.need(Run, id)

    async def runs(
        self, id: str | None = None, *, archived: bool = False, limit: int | None = 50
    ) -> Listing[Run]:
        """Newest first: one workspace's, or everybody's and the sweeps."""
        where: dict[str, str | int] = {"archived": int(archived), **({"workspace_id": id} if id else {})}
        return await self._repo.listing(Query(Run, where, "at", descending=True, limit=limit))

    def on_run(self, listener: Callable[[Run], None]) -> None:
        """Call `listener` with each run that this controller ends. It must not block."""
        self._repo.on_run.append(listener)

    def policy_of(self, workspace: Workspace) -> Policy:
        """Ours, with its own settings."""
        return self._repo.policy_of(workspace)

    def abilities(self, runtime: str) -> Abilities:
        return self._repo.abilities(runtime)

    def attend(self, agent_host: AgentHost) -> None:
        """Have each sleep ask the workspace's resident."""
        self._repo.agent_host = agent_host

    async def summary(self) -> Summary:
        states, ended = dict.fromkeys(map(str, State), 0), 0
        tallies, slept_for = await self._tallies()
        reasons: dict[str, int] = {}
        attention: dict[str, int] = {}
        conditions = dict.fromkeys(map(str, _CONDITIONS), 0)
        for row in tallies:
            slept_for += row.slept_for
            if row.ended:
                ended += row.count
                continue
            if row.state == State.ASLEEP:
                slept_for += row.count * self.clock.now() - row.state_since
            keys = row.state, row.reason, row.attention, _condition(row)
            for counts, key in zip((states, reasons, attention, conditions), keys, strict=True):
                if key:
                    counts[str(key)] = counts.get(key, 0) + row.count
        paused, flagged = await self.admin.paused(), sum(attention.values())
        awake = conditions["working"], conditions["idle"]
        return Summary(states, reasons, attention, ended, slept_for, paused, *awake, flagged, conditions)

    async def _tallies(self) -> tuple[list[Tally], Duration]:
        """With the time that deleted workspaces slept. One that goes between the reads must count once."""
        gone = await self._slept_by_deleted()
        for _ in range(_LOOKS):
            tallies, before = await self._repo.store.tally(), gone
            if (gone := await self._slept_by_deleted()) == before:
                break
        return tallies, gone

    async def _slept_by_deleted(self) -> Duration:
        with suppress(UnreadableRecord):
            if total := await self._repo.store.get(Total, SLEPT_BY_DELETED):
                return total.amount
        return 0

    async def usage(
        self, first: date | None = None, last: date | None = None, by: str | None = None
    ) -> Usage:
        """Each day's time awake, frozen and stopped, by the label `by`. By default, the last 30 days."""
        return await read_usage(self._repo, first, last, by, self.retention.usage_age)

    async def check_store(self) -> None:
        """Raise `StoreError` unless the store can be both read and written."""
        await check_store(self._repo)

    async def gc(
        self, retention: Retention | None = None, *, dry_run: bool = False, discard: Discard | None = None
    ) -> dict[str, Pruned]:
        """Prune what is old and no longer needed, and say how much of each kind.

        `discard` deletes the snapshots of a host that calls `gates` itself.
        """
        pruner = Pruner(self._repo, self.runtimes, retention or self.retention, discard)
        return await pruner.prune(dry_run=dry_run)

    async def trim_snapshots(self, id: str, keep: int) -> Pruned:
        """Discard all but `keep` of the workspace's old snapshots, and never its current one."""
        return await Pruner(self._repo, self.runtimes, self.retention).trim(id, keep)

    def owns(self, workspace: Workspace) -> bool:
        """Whether `sleep` and `wake` can act on it. For any other, store a request."""
        return workspace.owner == self._repo.owner and workspace.runtime in self.runtimes

    async def _require_ours(self, id: str) -> None:
        if not self.owns(await self.workspaces.get(id)):
            raise Refused(f"this controller does not own workspace {id!r}, or lacks its runtime")


def _condition(row: Tally) -> str:
    if row.attention and row.attention in _APART:
        return row.attention
    if row.state == State.AWAKE:
        return "working" if row.reason in _HOLDING else "idle"
    return row.state


def _named(runtimes: Runtime | Mapping[str, Runtime] | None) -> Mapping[str, Runtime]:
    return runtimes if isinstance(runtimes, Mapping) else {DEFAULT_RUNTIME: runtimes} if runtimes else {}


def _trigger(if_due: bool, force: bool = False) -> Trigger:
    return Trigger.FORCED if force else Trigger.DUE if if_due else Trigger.REQUESTED
