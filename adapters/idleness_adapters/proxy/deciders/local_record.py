"""Keeping a workspace's record in step with the proxy that owns it.

The record follows the proxy: a crash, or a wake that the client caused, is a fact that waits here until the
store has it.
"""

import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from idleness import Clock, Limits, NotFound, Policy, Refused, Retention, SleepController, Store
from idleness.durations import SECOND
from idleness.evidence.processes import Detached
from idleness.records.local_proxy import LocalProxy
from idleness.records.runs import Trigger
from idleness_adapters.files.events import EventLog
from idleness_adapters.files.home import Home
from idleness_adapters.files.proxy_name import ProxyName
from idleness_adapters.files.snapshots import PROXY_RUNTIME, Snapshots
from idleness_adapters.fleet.housekeeping import proxy_owner
from idleness_adapters.proxy.ports import Control
from idleness_adapters.proxy.states import AgentState
from idleness_adapters.proxy.status import AgentStatus

log = logging.getLogger("idleness")

_MOST_DETACHED = 32


@dataclass(frozen=True, slots=True)
class Storage:
    """Where a proxy that decides for itself keeps things, and for how long."""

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


class LocalRecord:
    def __init__(self, proxy: Control, storage: Storage, controller: SleepController, policy: Policy) -> None:
        self._proxy, self._storage, self._controller, self._policy = proxy, storage, controller, policy
        self._id = proxy.name
        self._process = Detached(os.getpid(), "idleness", round(psutil.Process().create_time() * SECOND))
        self.registered = self._ever_registered = False
        self.memory_awake: int | None = None
        self.crash: AgentStatus | None = None
        """The last status of an agent whose end the store has yet to hear of."""
        self.woken_by_client = False
        self._written: object = None
        self._inodes: list[int | None] = []
        self._suspension_written = 0

    @property
    def files_are_gone(self) -> bool:
        return bool(self._inodes) and (
            None in self._inodes or self._inodes != self._storage.home.inodes(self._id)
        )

    async def write(self, status: AgentStatus) -> None:
        try:
            if self._storage.reopen and self.files_are_gone:
                await self._start_again(status, self._storage.reopen)
            if not self.registered:
                await self._register()
            if crash := self.crash:
                await self._mirror(crash)  # First, because any work that follows a stop calls for a wake.
                with suppress(Refused):  # A run is under way. Try again after it.
                    await self._controller.admin.record_stop(self._id, trigger=Trigger.CRASH)
                    self.crash = None if self.crash is crash else self.crash
            await self._mirror(status)
            if self.woken_by_client and not self.crash:
                await self._ask_for_the_wake()
        except NotFound:
            self.registered = False
            raise

    async def _ask_for_the_wake(self) -> None:
        workspace = await self._controller.workspaces.get(self._id)
        if workspace.state.running:
            self.woken_by_client = False
        elif not (workspace.wake_owed or workspace.custody.claim):
            await self._controller.request_wake(self._id)

    async def _start_again(self, status: AgentStatus, reopen: Callable[[], Awaitable[None]]) -> None:
        log.warning("%s registers again: its state was deleted, so holds and alarms may be lost", self._id)
        self._storage.name.release(remove=False)
        self.registered, self._inodes = False, []
        self._proxy.thawed()
        self.crash = status if status.state is AgentState.ASLEEP else None
        await reopen()

    async def _register(self) -> None:
        if not self._storage.name.held():
            raise Refused("another proxy has taken its name")
        with suppress(NotFound):
            owner = (await self._controller.workspaces.get(self._id)).owner
            if owner == proxy_owner(self._id) and not self._ever_registered:
                await self._controller.admin.retire(self._id, Trigger.KILLED)  # That was a predecessor.
        # In full, so that other commands judge it by this policy and not by their own.
        policy = self._policy.overridden(self._policy.model_dump())
        await self._controller.workspaces.register(self._id, runtime=PROXY_RUNTIME, labels={}, policy=policy)
        self._inodes = self._storage.home.inodes(self._id) if self._storage.reopen else []
        self._written, self.registered, self._ever_registered = None, True, True

    async def _mirror(self, status: AgentStatus) -> None:
        folder, detached = self._storage.folder, status.detached[:_MOST_DETACHED]
        proxy = LocalProxy(
            self._process, status.agent[:64], folder, self.memory_awake, detached, status.in_terminal
        )
        if (facts := (status.sessions, status.suspended_for, proxy)) != self._written:
            suspended = max(0, status.suspended_for - self._suspension_written)
            await self._controller.workspaces.mirror(
                self._id, status.sessions, suspended=suspended, proxy=proxy
            )
            self._written, self._suspension_written = facts, status.suspended_for
