"""A proxy as the runtime of its own workspace."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio.to_thread

from idleness import Busy, Call, IdlenessError, Saved, SleepController, StillAsleep
from idleness_adapters.files.snapshots import OLD_COPIES, NoRoom, Snapshots
from idleness_adapters.processes.memory import held_by, under
from idleness_adapters.proxy.deciders.local_record import LocalRecord
from idleness_adapters.proxy.ports import AgentFailure, Control
from idleness_adapters.proxy.states import AgentState


class LocalRuntime:
    controller: SleepController
    record: LocalRecord
    """These two need the runtime first, so they are set afterwards."""

    def __init__(self, proxy: Control, snapshots: Snapshots, publish: Callable[[], Awaitable[None]]) -> None:
        self._proxy, self._snapshots, self._publish = proxy, snapshots, publish
        self.verify, self.discard = snapshots.verify, snapshots.discard
        self._weighed_for, self._work_at_last_gate = "", -1

    async def flush(self, call: Call) -> None:
        await self._proxy.look()
        if call.run != self._weighed_for:
            processes = under(os.getpid(), but=[each.pid for each in self._proxy.status().detached])
            self.record.memory_awake = await anyio.to_thread.run_sync(held_by, processes)
            self._weighed_for = call.run
        self._work_at_last_gate = self._proxy.monitor.work
        if self.record.files_are_gone:
            raise Busy  # A hold that was asked for since would not be seen.
        await self._publish()

    async def snapshot(self, call: Call) -> Saved:
        """Old copies give way to a new one. The current one never does: this sleep may yet be called off."""
        save = partial(self._snapshots.save, call.run, self._proxy.sessions_to_save())
        await self.controller.trim_snapshots(call.workspace, OLD_COPIES - 1)
        with suppress(NoRoom):
            return await save()
        await self.controller.trim_snapshots(call.workspace, 0)
        return await save()

    async def stop(self, call: Call) -> None:
        await self._proxy.stop_unless_busy(self._work_at_last_gate)

    async def freeze(self, call: Call) -> None:
        await self._proxy.freeze_unless_busy(self._work_at_last_gate)

    async def wake(self, call: Call) -> None:
        """A wake that the client caused is under way or over already, and only has to be recorded."""
        cause = "the agent did not start"
        try:
            await (self._proxy.settled() if self.record.woken_by_client else self._proxy.wake())
        except AgentFailure as failure:
            cause = str(failure)
        with suppress(IdlenessError):
            await self._publish()  # Or the work of an agent that has died since would call for another wake.
        state = self._proxy.state
        self.record.woken_by_client = state is AgentState.WAKING
        if state is not AgentState.AWAKE:
            self.record.crash = None
            raise StillAsleep(cause)
