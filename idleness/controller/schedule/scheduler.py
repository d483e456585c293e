"""Waiting for the earliest due time in each lane, and acting on it.

Each runtime has two lanes. One holds sleeps, which can be paused and throttled. The other holds the chores,
which must not wait behind them. Nor do chores wait behind each other: each kind has its own queue, so that a
wake can only ever wait for other wakes on the same runtime.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial

import anyio
from anyio.abc import TaskGroup

from idleness.controller.claims import CLAIM_LASTS
from idleness.controller.limits import Limits, Queue, Throttle
from idleness.controller.pauses import is_paused
from idleness.controller.reader import Reader
from idleness.controller.repository import Repository, log, trace_of
from idleness.controller.schedule.chores import ChoreRunner
from idleness.controller.schedule.sweep import QUEUE, Sweep
from idleness.controller.sleep.sleeping import admit_sleep, sleep
from idleness.controller.sleep.waking import wake
from idleness.controller.tasks import Tasks
from idleness.durations import MINUTE, Instant, earliest
from idleness.errors import NotFound, StoreError, UnreadableRecord
from idleness.evidence.ledger import SKEW
from idleness.records.chores import Chore
from idleness.records.due import scheduled
from idleness.records.queries import Due, Lane, Query
from idleness.records.runs import Phase, Refusal, Run, SleepRefused, Trigger
from idleness.records.workspace import Workspace

_DUE: tuple[Due, ...] = ("tend_at", "sleep_at")
_BETWEEN_SWEEPS = 100
"""Milliseconds. A busy fleet's due workspaces share sweeps, and so share rows in the store."""


class Scheduler:
    def __init__(self, repo: Repository, reader: Reader, tasks: Tasks, limits: Limits) -> None:
        self._repo, self._reader, self._limits = repo, reader, limits
        self._throttle = Throttle(repo.clock, limits)
        self.chores = ChoreRunner(repo, reader, tasks, self)
        self._alarms: dict[Lane, tuple[Instant, anyio.Event]] = {}
        self._reconfigured: anyio.Event | None = None
        repo.on_workspace.append(self._nudge)

    @property
    def _lanes(self) -> list[Lane]:
        return [Lane(self._repo.owner, runtime, due) for due in _DUE for runtime in self._repo.runtimes]

    async def run(self) -> None:
        group = anyio.create_task_group()
        queues: dict[tuple[str, Chore | None], Queue] = defaultdict(partial(Queue, group))
        followed: set[Lane] = set()

        def offer(runtime: str, chore: Chore | None, id: str) -> None:
            act = partial(self.chores.do, chore, id) if chore else partial(look, runtime, id)
            room = self._limits.concurrent_calls if chore else QUEUE
            queues[runtime, chore].offer(id, partial(self._guarded, id, act), room)

        async def look(runtime: str, id: str) -> None:
            for chore in await self.chores.due(id):
                offer(runtime, chore, id)

        async def follow(lane: Lane) -> None:
            await self._follow(lane, group, partial(offer, lane.runtime, None))
            followed.remove(lane)
            self._alarms.pop(lane, None)

        async with group:
            group.start_soon(self._repo.outages.run)
            while True:
                self._reconfigured = anyio.Event()
                for lane in self._lanes:
                    if lane not in followed:
                        followed.add(lane)
                        group.start_soon(follow, lane)
                async with anyio.create_task_group() as watchers:
                    for name in self._repo.runtimes:
                        if watch := self._repo.abilities(name).watch:
                            from idleness.controller.inventory.discovery import (
                                InventoryFollower,  # A proxy has no inventory.
                            )

                            watchers.start_soon(InventoryFollower(self._repo, name, self._limits).run, watch)
                    await self._reconfigured.wait()
                    watchers.cancel_scope.cancel()

    def reconfigure(self, limits: Limits | None) -> None:
        """The policy and the runtimes may have changed too."""
        self._limits = self._throttle.limits = limits or self._limits
        self._repo.outages.doubt_due_times()
        for _, nudged in self._alarms.values():
            nudged.set()
        if self._reconfigured:
            self._reconfigured.set()

    async def once(self) -> None:
        def tend(id: str) -> None:
            group.start_soon(self._guarded, id, partial(self.chores.tend, id))

        if self._repo.outages.due_times_in_doubt():
            await self._reschedule()
        for lane in self._lanes:
            error = None
            async with anyio.create_task_group() as group:
                try:
                    due = await self._repo.store.earliest_due(lane)
                    if due is not None and due <= self._repo.clock.now():
                        await self._work(lane, group, tend)
                except StoreError as raised:
                    error = raised
            if error:
                self._repo.note(error)
                raise error

    async def sleep(self, id: str, trigger: Trigger) -> Run:
        """A sleep that somebody is waiting for. It counts against the limits, unless it is forced."""
        runtime = (await self._repo.need(Workspace, id)).runtime
        if trigger.forced:
            return await self._sleep(id, trigger)
        if not self._throttle.try_acquire(runtime):
            raise SleepRefused(Refusal.THROTTLED)
        try:
            return await self._sleep(id, trigger)
        finally:
            self._throttle.release(runtime)

    async def _follow(self, lane: Lane, group: TaskGroup, tend: Callable[[str], None]) -> None:
        clock, failing = self._repo.clock, False
        while lane.runtime in self._repo.runtimes:
            # Set before the read, so that a write during the read still rings it.
            nudged, wake_at = anyio.Event(), clock.now() + self._limits.poll
            self._alarms[lane] = wake_at, nudged
            try:
                due = await self._repo.store.earliest_due(lane)
                failing = False
                if self._repo.outages.due_times_in_doubt():
                    group.start_soon(self._reschedule)
                if due is None or due > clock.now():
                    wake_at = earliest(wake_at, due) or wake_at
                elif await self._work(lane, group, tend):
                    await clock.sleep(_BETWEEN_SWEEPS if lane.due == "sleep_at" else _BETWEEN_SWEEPS // 10)
                    continue
                else:
                    nudged = anyio.Event()
            except StoreError as error:
                self._repo.note(error)
                if not failing:
                    log.warning("nothing will sleep until the store works again: %s", error)
                failing = True
            with clock.move_on_after(min(wake_at - clock.now(), self._limits.poll)):
                await nudged.wait()

    def _nudge(self, workspace: Workspace) -> None:
        for lane, (wake_at, nudged) in self._alarms.items():
            at = getattr(workspace, lane.due)
            if (
                at is not None
                and at < wake_at
                and (lane.owner, lane.runtime) == (workspace.owner, workspace.runtime)
            ):
                nudged.set()

    async def _work(self, lane: Lane, group: TaskGroup, tend: Callable[[str], None]) -> bool:
        """Start what is due in the lane. Return False if it is held up."""
        repo, now = self._repo, self._repo.outages.now()
        if lane.due == "tend_at":
            for id in await repo.store.take_due(lane, now, QUEUE, now + CLAIM_LASTS):
                tend(id)
            return True

        async def due_sleep(id: str) -> None:
            try:
                await self._guarded(id, partial(self._sleep, id, Trigger.DUE))
            finally:
                self._throttle.release(lane.runtime)

        continues = None
        while not await is_paused(repo):
            sweep = Sweep(repo, self._reader, self._limits, self._throttle, lane)
            run = await sweep.run(lambda id: group.start_soon(due_sleep, id), continues)
            continues = run.id if run.phase is Phase.BUDGET_CONTINUATION else None
            if not continues and len(run.queue or ()) < QUEUE:
                return True
        return False

    async def _reschedule(self) -> None:
        """Write again each workspace that is far from due only by a clock or a policy that has changed."""
        repo = self._repo

        async def check(workspace: Workspace, due: Due, far: Instant) -> None:
            at, policy = getattr(workspace, due), repo.policy_of(workspace)
            right = getattr(scheduled(repo.present(workspace), repo.clock.now(), policy), due)
            # If its own time is not far, a sweep has hidden it until one that is.
            if at < far or (right or at) < at - SKEW:
                await repo.update(workspace.id, lambda stored, _: stored)

        try:
            for lane in self._lanes:
                far = repo.clock.now() + (repo.policy.idle_after if lane.due == "sleep_at" else MINUTE) + SKEW
                where = {"owner": lane.owner, "runtime": lane.runtime}
                async for batch in repo.batches(Query(Workspace, where, lane.due, after=(far, ""))):
                    async with anyio.create_task_group() as group:
                        for each in () if isinstance(batch, UnreadableRecord) else batch:
                            group.start_soon(self._guarded, each.id, partial(check, each, lane.due, far))
        except StoreError:
            repo.outages.doubt_due_times()

    async def _guarded(self, id: str, act: Callable[[], Awaitable[object]]) -> None:
        """One workspace's trouble must not end the sweep. It comes due again by itself."""
        try:
            await act()
        except (SleepRefused, NotFound):
            pass
        except Exception as error:
            log.warning("could not attend to %s: %s", id, error, exc_info=trace_of(error))

    async def _sleep(self, id: str, trigger: Trigger) -> Run:
        claimed = await admit_sleep(self._repo, id, trigger)
        runtime = self._repo.runtimes[claimed.workspace.runtime]
        run = await sleep(claimed, self._reader, runtime)
        if claimed.workspace.needs_wake:
            await wake(self._repo, id, runtime)
        return run
