"""A proxy as a fleet of one: it runs a controller for its own workspace.

The ledgers are folded in memory and published behind. Nothing in the conversation waits for the store, so a
broken one only prevents sleep.
"""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio

from idleness import Depth, IdlenessError, Phase, Reason, Run, SleepController, Verdict
from idleness.durations import SECOND, format_duration
from idleness.records.holds import HOLD
from idleness.records.runs import Kind, Trigger
from idleness_adapters.files.snapshots import PROXY_RUNTIME
from idleness_adapters.fleet.housekeeping import keep_house, proxy_owner
from idleness_adapters.proxy.deciders.local_record import LocalRecord, Storage
from idleness_adapters.proxy.deciders.local_runtime import LocalRuntime
from idleness_adapters.proxy.ports import Control, Decider
from idleness_adapters.proxy.status import AgentStatus
from idleness_adapters.publisher import Publisher
from idleness_adapters.text import sentences

log = logging.getLogger("idleness")

_TO_RETIRE = 2 * SECOND
"""For the run that is under way at the end, and again for the last write."""


class LocalDecider(Decider):
    ends_only_the_agent = True

    def __init__(self, proxy: Control, storage: Storage) -> None:
        self._proxy, self._storage, self._clock = proxy, storage, storage.clock
        self._id, self._policy = proxy.name, proxy.monitor.policy
        runtime = LocalRuntime(proxy, storage.snapshots, self._publish)
        self._controller = runtime.controller = SleepController(
            storage.store,
            {PROXY_RUNTIME: runtime},
            self._policy,
            clock=storage.clock,
            limits=storage.limits,
            retention=storage.retention,
            owner=proxy_owner(self._id),
        )
        self._record = runtime.record = LocalRecord(proxy, storage, self._controller, self._policy)
        self._publisher = Publisher(
            self._clock, proxy.status, self._write, self._troubled, between=SECOND // 4, heartbeat=3 * SECOND
        )
        self._controller.on_run(self._run_ended)
        if storage.events:
            self._controller.on_run(storage.events.append)
        self._registered, self._running, self._retired = anyio.Event(), anyio.CancelScope(), False

    async def before_launch(self) -> None:
        self._record.woken_by_client = True
        self._publisher.changed(urgent=True)

    async def sleep_session(self, close: Callable[[], Awaitable[Verdict | None]]) -> None:
        with suppress(IdlenessError):
            await self._controller.admin.sleep_session(self._id, close)

    async def agent_lost(self, last: AgentStatus) -> bool:
        self._record.crash = last
        self._publisher.changed()
        return False

    def changed(self) -> None:
        self._publisher.changed()

    async def run(self) -> None:
        try:
            with self._running:
                async with anyio.create_task_group() as group:
                    group.start_soon(self._publisher.run)
                    await self._registered.wait()
                    # No grace: we have heard all that there was.
                    group.start_soon(partial(self._controller.run, grace=False))
                    group.start_soon(keep_house, self._controller, self._storage.home, self._storage.events)
            await anyio.sleep_forever()
        finally:
            # If the lock stays, the next command retires us.
            self._storage.name.release(remove=self._retired or not self._record.registered)

    async def before_end(self) -> None:
        with suppress(IdlenessError, OSError), self._clock.move_on_after(_TO_RETIRE):
            await self._until_recorded()
        self._running.cancel()
        with suppress(IdlenessError, OSError), self._clock.move_on_after(_TO_RETIRE):
            if self._record.registered:
                await self._publish()
                await self._controller.admin.retire(self._id)
                self._retired = True

    async def _until_recorded(self) -> None:
        """A sleep or a wake that has happened must not be left looking as if it had failed."""
        while self._record.registered:
            await self._publish()
            workspace = await self._controller.workspaces.get(self._id)
            if not (workspace.custody.claim or self._record.woken_by_client or self._record.crash):
                return
            await self._clock.sleep(SECOND // 50)

    async def _publish(self) -> None:
        self._publisher.changed()
        await self._publisher.flush()

    async def _write(self, status: AgentStatus) -> None:
        await self._record.write(status)
        self._registered.set()
        if self._record.crash or self._record.woken_by_client:
            self._publisher.changed()

    def _troubled(self, trouble: str | None) -> None:
        if trouble:
            log.warning("%s will not sleep for now: %s", self._id, trouble)

    def _run_ended(self, run: Run) -> None:
        if run.workspace_id != self._id or run.phase is not Phase.COMPLETED:
            return
        why = sentences.outcome(run)
        if run.trigger is not Trigger.DUE:
            why = f"{run.trigger}, and {why}"
        elif run.reason == Reason.IDLE:
            why = f"idle for {format_duration(self._policy.idle_after)}, and {why}"
        if run.kind is Kind.OBSERVED_SLEEP:
            log.info("%s would sleep now: %s", self._id, why)
        elif run.kind is Kind.SESSION_SLEEP:
            log.info("%s has closed a session: %s", self._id, why)
        elif run.kind is Kind.SLEEP:
            log.info("%s is asleep: %s", self._id, why)
            holds = [lapse for lapse in run.lapsed if lapse.source == HOLD]
            if holds and run.depth is Depth.STOPPED:
                self._proxy.tell(f"The agent was put to sleep, which ended {sentences.lapses(holds)}.")
