"""The proxy as the owner of one workspace: it runs the controller, and is its runtime.

The ledgers are folded in memory and written behind. Nothing in the conversation waits for the store, so a
broken one only prevents sleep. The record follows the proxy: a crash, or a wake that the client caused, is a
fact that waits here until the store has it.
"""

import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
import anyio.to_thread
import psutil

from idleness import (
    Busy,
    Call,
    Clock,
    IdlenessError,
    Limits,
    NotFound,
    Phase,
    Reason,
    Refused,
    Retention,
    Run,
    Saved,
    SleepController,
    StillAsleep,
    Store,
    Verdict,
)
from idleness.decisions.depth import Depth, Stakes, may_freeze
from idleness.durations import SECOND, format_duration
from idleness.evidence.processes import Detached
from idleness.records.holds import HOLD
from idleness.records.local_proxy import LocalProxy
from idleness.records.runs import Kind, Trigger
from idleness.values import replace
from idleness_adapters.files.events import EventLog
from idleness_adapters.files.home import Home
from idleness_adapters.files.proxy_name import ProxyName
from idleness_adapters.files.snapshots import OLD_COPIES, PROXY_RUNTIME, NoRoom, Snapshots
from idleness_adapters.fleet.housekeeping import keep_house, proxy_owner
from idleness_adapters.processes.memory import held_by, swap_has_room, under
from idleness_adapters.proxy.ports import AgentFailure, Control, Decider
from idleness_adapters.proxy.states import AgentState
from idleness_adapters.text import sentences

log = logging.getLogger("idleness")

_BETWEEN_WRITES = SECOND // 4
_AFTER_A_FAILURE = 2 * SECOND
_BETWEEN_CHECKS = 3 * SECOND


@dataclass(frozen=True, slots=True)
class Storage:
    """Where a local decider keeps things, and for how long."""

    store: Store
    clock: Clock
    home: Home
    snapshots: Snapshots
    name: ProxyName
    retention: Retention | None = None
    limits: Limits | None = None
    events: EventLog | None = None
    folder: str = ""
    """The agent's."""
    reopen: Callable[[], Awaitable[None]] | None = None
    """The store, if its files can be deleted under us."""


class LocalDecider(Decider):
    def __init__(self, proxy: Control, storage: Storage) -> None:
        self._proxy, self._storage, self._clock = proxy, storage, storage.clock
        self._id, self._monitor = proxy.name, proxy.monitor
        self._controller = SleepController(
            storage.store,
            {PROXY_RUNTIME: self},
            self._monitor.policy,
            clock=storage.clock,
            limits=storage.limits,
            retention=storage.retention,
            owner=proxy_owner(self._id),
        )
        self.verify, self.discard = storage.snapshots.verify, storage.snapshots.discard
        self._controller.on_run(self._run_ended)
        if storage.events:
            self._controller.on_run(storage.events.append)
        self._writing = anyio.Lock()
        self._stale, self._registered = anyio.Event(), anyio.Event()
        self._written: tuple[object, ...] | None = None
        self._inodes: list[int | None] = []
        self._suspension_written, self._weighed_for = 0, ""
        self._unrecorded_crash = self._unrecorded_wake = False
        self._work_at_last_gate = -1
        self.may_freeze = may_freeze(self._monitor.policy, True, Stakes())
        process = Detached(os.getpid(), "idleness", round(psutil.Process().create_time() * SECOND))
        self._local_proxy, self._has_swap = LocalProxy(process, "", storage.folder), swap_has_room(0)

    # As the proxy's decider

    async def before_launch(self) -> None:
        self._unrecorded_wake = True
        self._stale.set()

    async def sleep_session(self, close: Callable[[], Awaitable[Verdict | None]]) -> None:
        with suppress(IdlenessError):
            await self._controller.admin.sleep_session(self._id, close)

    async def agent_lost(self) -> bool:
        self._unrecorded_crash = True
        self._stale.set()
        return False

    def changed(self) -> None:
        self._stale.set()

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self._write_behind)
                await self._registered.wait()
                # No grace: we have heard all that there was.
                group.start_soon(partial(self._controller.run, grace=False))
                group.start_soon(keep_house, self._controller, self._storage.home, self._storage.events)
        finally:
            with anyio.CancelScope(shield=True):
                await self._retire()

    # As the controller's runtime

    async def flush(self, call: Call) -> None:
        await self._proxy.look()
        if call.run != self._weighed_for:
            processes = under(os.getpid(), but=[each.pid for each in self._proxy.detached])
            memory, self._weighed_for = await anyio.to_thread.run_sync(held_by, processes), call.run
            self._local_proxy, self._has_swap = (
                replace(self._local_proxy, memory_awake=memory),
                swap_has_room(memory),
            )
        self._work_at_last_gate = self._monitor.work
        if self._files_are_gone():
            raise Busy  # A hold that was asked for since would not be seen.
        async with self._writing:
            await self._mirror()

    async def snapshot(self, call: Call) -> Saved:
        """Old copies give way to a new one. The current one never does: this sleep may yet be called off."""
        save = partial(self._storage.snapshots.save, call.run, self._proxy.sessions_to_save())
        await self._controller.trim_snapshots(self._id, OLD_COPIES - 1)
        with suppress(NoRoom):
            return await save()
        await self._controller.trim_snapshots(self._id, 0)
        return await save()

    async def stop(self, call: Call) -> None:
        await self._proxy.stop_unless_busy(self._work_at_last_gate)

    async def freeze(self, call: Call) -> None:
        await self._proxy.freeze_unless_busy(self._work_at_last_gate)

    async def wake(self, call: Call) -> None:
        """A wake that the client caused is under way or over already, and only has to be recorded."""
        cause = "the agent did not start"
        try:
            await (self._proxy.settled() if self._unrecorded_wake else self._proxy.wake())
        except AgentFailure as failure:
            cause = str(failure)
        async with self._writing:
            with suppress(IdlenessError):
                # Or the work of an agent that has died since would call for another wake.
                await self._mirror()
            self._unrecorded_wake, self._unrecorded_crash = self._proxy.state is AgentState.WAKING, False
        if self._proxy.state is not AgentState.AWAKE:
            raise StillAsleep(cause)

    # Writing behind

    async def _write_behind(self) -> None:
        failing = False
        while True:
            self._stale = anyio.Event()
            try:
                async with self._writing:
                    await self._write()
            except (IdlenessError, OSError) as error:
                if isinstance(error, NotFound):
                    self._written = None
                if not failing:
                    log.warning("%s will not sleep for now: %s", self._id, error)
                failing = True
                await self._clock.sleep(_AFTER_A_FAILURE)
                continue
            failing = False
            await self._clock.sleep(_BETWEEN_WRITES)
            if not (self._unrecorded_crash or self._unrecorded_wake):
                with self._clock.move_on_after(_BETWEEN_CHECKS):
                    await self._stale.wait()

    def _files_are_gone(self) -> bool:
        return bool(self._inodes) and (
            None in self._inodes or self._inodes != self._storage.home.inodes(self._id)
        )

    async def _write(self) -> None:
        if self._storage.reopen and self._files_are_gone():
            log.warning(
                "%s registers again: its state was deleted, so holds and alarms may be lost", self._id
            )
            self._storage.name.release(remove=False)
            self._written, self._inodes = None, []
            self._proxy.thawed()
            self._unrecorded_crash = self._proxy.state is AgentState.ASLEEP
            await self._storage.reopen()
        if self._written is None:
            await self._register()
        # First, because to the store any work that follows a stop calls for a wake.
        await self._mirror()
        if self._unrecorded_crash:
            with suppress(Refused):  # A run is under way. Try again after it.
                await self._controller.admin.record_stop(self._id)
                self._unrecorded_crash = False
        if self._unrecorded_wake and not self._unrecorded_crash:
            workspace = await self._controller.workspaces.get(self._id)
            if workspace.state.running:
                self._unrecorded_wake = False
            elif not (workspace.wake_owed or workspace.custody.claim):
                await self._controller.request_wake(self._id)

    async def _register(self) -> None:
        if not self._storage.name.held():
            raise Refused("another proxy has taken its name")
        with suppress(NotFound):
            owner = (await self._controller.workspaces.get(self._id)).owner
            if owner == proxy_owner(self._id) and not self._registered.is_set():
                await self._controller.admin.retire(self._id)  # A predecessor that was killed.
        # In full, so that other commands judge it by this policy and not by their own.
        policy = self._monitor.policy.overridden(self._monitor.policy.model_dump())
        await self._controller.workspaces.register(self._id, runtime=PROXY_RUNTIME, labels={}, policy=policy)
        self._written = ()
        self._inodes = self._storage.home.inodes(self._id) if self._storage.reopen else []
        self._registered.set()

    async def _mirror(self) -> None:
        proxy = self._proxy
        facts: dict[str, Any] = {
            "cannot_reopen": proxy.cannot_reopen,
            "detached": proxy.detached,
            "stakes": Stakes(proxy.losses, self._has_swap),
            "proxy": replace(self._local_proxy, agent=proxy.agent_name[:64]),
        }
        suspended = proxy.suspended_for
        if (state := (self._monitor.changes, suspended, facts)) != self._written:
            await self._controller.workspaces.mirror(
                self._id,
                self._monitor.in_brief,
                suspended=suspended - self._suspension_written,
                **facts,
            )
            self._written, self._suspension_written = state, suspended

    async def _retire(self) -> None:
        retired = self._written is None
        with suppress(IdlenessError), self._clock.move_on_after(2 * SECOND):
            if not retired:
                await self._mirror()
                await self._controller.admin.retire(self._id)
                retired = True
        self._storage.name.release(remove=retired)  # If it stays, the next command retires us.

    def _run_ended(self, run: Run) -> None:
        if run.workspace_id != self._id or run.phase is not Phase.COMPLETED:
            return
        why = sentences.outcome(run)
        if run.trigger is not Trigger.DUE:
            why = f"{run.trigger}, and {why}"
        elif run.reason == Reason.IDLE:
            why = f"idle for {format_duration(self._monitor.policy.idle_after)}, and {why}"
        if run.kind is Kind.OBSERVED_SLEEP:
            log.info("%s would sleep now: %s", self._id, why)
        elif run.kind is Kind.SESSION_SLEEP:
            log.info("%s has closed a session: %s", self._id, why)
        elif run.kind is Kind.SLEEP:
            log.info("%s is asleep: %s", self._id, why)
            if run.depth is Depth.STOPPED and (
                holds := [lapse for lapse in run.lapsed if lapse.source == HOLD]
            ):
                self._proxy.tell(f"The agent was put to sleep, which ended {sentences.lapses(holds)}.")
