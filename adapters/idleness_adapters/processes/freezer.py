"""Freezing the processes that are tied to an agent, and hearing who knocks at their servers meanwhile."""

import signal
import threading
from collections.abc import Iterable
from contextlib import suppress

import anyio
import psutil

from idleness.evidence.processes import eldest_first
from idleness_adapters.processes import paging
from idleness_adapters.processes.descriptors import descriptors, socket_inodes
from idleness_adapters.processes.guard import Guard
from idleness_adapters.processes.memory import held_by, swap_has_room
from idleness_adapters.processes.sockets import Servers
from idleness_adapters.processes.tree import Tree

_LISTEN_EVERY = 0.1
"""Seconds. Only the owner of a socket can wait on it, so we look."""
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
        self._thawed_for: dict[int, int] = {}
        self._never_served: dict[int, int] = {}

    async def freeze(self) -> None:
        """Parents first, or a shell would see its job stop. One may fork meanwhile, so look again."""
        self._frozen = frozen = list[int]()
        self._tree.watch(())
        for _ in range(_LOOKS):
            survey = await self._tree.survey()
            tied = (each for each in eldest_first(survey.processes) if each.pid in survey.tied)
            more = {
                each.pid: each.parent for each in tied if each.pid not in frozen and not _is_stopped(each.pid)
            }
            if not more or frozen is not self._frozen:
                break
            if not frozen:
                # A server that never answers must not call off every freeze.
                self._never_served = dict(_servers_of(more).waiting().items() & self._thawed_for.items())
            frozen += more
            self._guard.must_thaw(frozen)
            deadline = anyio.current_time() + _TO_STOP
            for pid, parent in more.items():
                # A signal takes effect only when its process next runs.
                while parent in frozen and not _is_stopped(parent) and anyio.current_time() < deadline:
                    await anyio.sleep(0.001)
                if frozen is not self._frozen:
                    return
                self._tree.send(pid, signal.SIGSTOP)

    def thaw(self) -> None:
        frozen, self._frozen = self._frozen, []
        for pid in reversed(frozen):
            self._tree.send(pid, signal.SIGCONT)
        if frozen:
            self._guard.must_thaw(())
            threading.Thread(
                target=paging.prefetch, args=(frozen, lambda: not self._frozen), daemon=True
            ).start()

    async def until_called(self) -> None:
        frozen = self._frozen
        threading.Thread(target=self._page_out, args=(frozen,), daemon=True).start()
        servers = _servers_of(frozen)
        while servers:
            if (waiting := servers.waiting()).items() - self._never_served.items():
                self._thawed_for = waiting
                return
            await anyio.sleep(_LISTEN_EVERY)
        await anyio.sleep_forever()

    def _page_out(self, frozen: list[int]) -> None:
        if swap_has_room(held_by(filter(None, map(self._tree.handle, frozen)))):
            paging.page_out(frozen, lambda: self._frozen is frozen)


def _servers_of(pids: Iterable[int]) -> Servers:
    return Servers({inode for pid in pids for inode in socket_inodes(descriptors(pid))})


def _is_stopped(pid: int) -> bool:
    """Somebody else has stopped it, so it is not ours to continue."""
    with suppress(psutil.Error):
        return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    return False
