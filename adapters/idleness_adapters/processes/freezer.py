"""Freezing the processes that are tied to an agent, and hearing who wants them meanwhile."""

import signal
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress

import anyio
import psutil

from idleness.evidence.locks import HeldLock, is_in_the_way
from idleness.evidence.processes import eldest_first
from idleness_adapters.processes import locks, paging
from idleness_adapters.processes.descriptors import descriptors, socket_inodes
from idleness_adapters.processes.guard import Guard
from idleness_adapters.processes.memory import held_by, swap_has_room
from idleness_adapters.processes.sockets import Servers
from idleness_adapters.processes.tree import Tree
from idleness_adapters.racing import first_of

_LISTEN_EVERY = 0.1
"""Seconds. Only the owner of a socket can wait on it, so we look."""
_CHECK_EVERY = 1
_STILL = psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE
_LOOKS = 8
_TO_STOP = 2
"""Seconds. One that is in a system call which cannot be interrupted may take longer."""


class TreeFreezer:
    def __init__(self, tree: Tree, guard: Guard) -> None:
        self._tree, self._guard = tree, guard
        self._frozen: list[int] = []
        """Each after its parent.

        A new list for each freeze, by which a thread sees that it is out of date.
        """
        self._locks: list[HeldLock] = []
        self._deadline = 0.0
        self._thawed_for_locks: set[str] = set()
        self._thawed_for: dict[int, int] = {}
        self._never_served: dict[int, int] = {}

    async def freeze(self) -> None:
        """Parents first, or a shell would see its job stop. One may fork meanwhile, so look again."""
        self._frozen = frozen = list[int]()
        for _ in range(_LOOKS):
            survey = await self._tree.survey()
            tied = (each for each in eldest_first(survey.processes) if each.pid in survey.tied)
            # One that somebody else has stopped is not ours to continue.
            more = {each.pid: each.parent for each in tied if each.pid not in frozen and _runs(each.pid)}
            if not more or frozen is not self._frozen:
                break
            if not frozen:
                # A server that never answers must not call off every freeze.
                self._never_served = dict(_servers_of(more).waiting().items() & self._thawed_for.items())
            frozen += more
            self._guard.must_thaw(frozen)
            self._deadline = anyio.current_time() + _TO_STOP
            for pid, parent in more.items():
                await self._until_stopped([parent] if parent in frozen else [])
                if frozen is not self._frozen:
                    return
                self._tree.send(pid, signal.SIGSTOP)

    async def locks_in_the_way(self, own: Collection[int]) -> bool:
        """Once it is frozen, when none can be taken any more. `own` are the agent's own processes."""
        await self._until_stopped(self._frozen)
        self._locks, in_the_way = [], False
        for pid in self._frozen:
            targets = descriptors(pid)
            for lock in locks.held_by(pid, targets):
                self._locks.append(lock)
                in_the_way |= is_in_the_way(lock, own, targets.values())
        return in_the_way

    def thaw(self) -> None:
        frozen, self._frozen = self._frozen, []
        for pid in reversed(frozen):
            self._tree.send(pid, signal.SIGCONT)
        if frozen:
            self._guard.must_thaw(())
            threading.Thread(
                target=paging.prefetch, args=(frozen, lambda: not self._frozen), daemon=True
            ).start()

    async def until_wanted(self) -> str:
        threading.Thread(target=self._page_out, args=(self._frozen,), daemon=True).start()
        return await first_of(self._until_called, self._until_missed)

    async def _until_called(self) -> str:
        servers = _servers_of(self._frozen)
        while not (waiting := servers.waiting()).items() - self._never_served.items():
            await (anyio.sleep(_LISTEN_EVERY) if servers else anyio.sleep_forever())
        self._thawed_for = waiting
        return "one of its servers has a caller"

    async def _until_missed(self) -> str:
        held = {each.file for each in self._locks}
        # A lock that it never gives up must not call off every freeze.
        already_awaited = locks.awaited_files() & self._thawed_for_locks
        while True:
            await anyio.sleep(_CHECK_EVERY)
            if self._frozen and _runs(self._frozen[0]):
                return "something else has continued it"  # As `fg` does to the editor's whole group.
            if held and (awaited := held & locks.awaited_files()) - already_awaited:
                self._thawed_for_locks = awaited
                return "another program waits for one of its locks"

    async def _until_stopped(self, pids: list[int]) -> None:
        """A signal takes effect only when its process next runs."""
        with anyio.move_on_after(self._deadline - anyio.current_time()):
            while any(map(_runs, pids)):
                await anyio.sleep(0.001)

    def _page_out(self, frozen: list[int]) -> None:
        if swap_has_room(held_by(filter(None, map(self._tree.handle, frozen)))):
            paging.page_out(frozen, lambda: self._frozen is frozen)


def _servers_of(pids: Iterable[int]) -> Servers:
    return Servers({inode for pid in pids for inode in socket_inodes(descriptors(pid))})


def _runs(pid: int) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(pid).status() not in _STILL
    return False
