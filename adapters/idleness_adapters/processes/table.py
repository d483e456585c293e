"""Finding every process that a proxy's agents have started, and measuring each.

Agents put their commands in other process groups and sessions, and orphan them. We find those by a mark in
their environment or, in a process that adopts orphans, because they have become its children. Each process on
the machine is looked at once, so a table costs little more than the processes that are ours.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import psutil

from idleness.durations import SECOND, Instant
from idleness.evidence.effort import TICK, Usage
from idleness.evidence.processes import Process, Processes
from idleness_adapters.processes.descriptors import awaits_input, channel, descriptors, socket_inodes
from idleness_adapters.processes.sockets import tcp_sockets, unix_listeners, unix_peers
from idleness_adapters.processes.traffic import Traffic

MARK = "IDLENESS_AGENT"
"""The variable by which an agent's processes are known."""


class ProcessTable:
    def __init__(self, mark: str, adopted: Callable[[psutil.Process], bool] | None = None) -> None:
        self.mark, self._adopted = mark, adopted
        self._traffic = Traffic()
        self._ours: dict[int, psutil.Process] = {}
        self._others: set[int] = set()
        self._last: dict[psutil.Process, Process] = {}
        self._taking = threading.Lock()

    def add(self, pid: int) -> None:
        """One that has just been started."""
        self._ours[pid] = psutil.Process(pid)

    def include(self, pids: Collection[int]) -> None:
        """Those that another table has found."""
        self._ours |= {each.pid: each for each in _processes(set(pids))}

    def known(self) -> set[int]:
        return set(self._ours)

    def leave_out(self, pid: int) -> None:
        self._others.add(pid)

    def rest(self) -> None:
        """Until the next agent, keep nothing that grows with the rest of the machine."""
        with self._taking:
            self._traffic.close()
            self._traffic, self._others = Traffic(), set()

    def handle(self, pid: int) -> psutil.Process | None:
        """It cannot be mistaken for a later process with the same pid."""
        return self._ours.get(pid)

    def take(self) -> Processes:
        """Slow enough to deserve a thread."""
        with self._taking:
            self._discover()
            targets, peers, tcp = (
                {pid: descriptors(pid) for pid in self._ours},
                unix_peers(),
                [*tcp_sockets()],
            )
            sockets = {pid: socket_inodes(each) for pid, each in targets.items()}
            said = self._traffic.measure(tcp, sockets)
            listening = unix_listeners() | {each.inode for each in tcp if each.listens}
            # The editor's pipe for stderr reaches everything, and ties nothing to the agent.
            stderr = channel(os.getpid(), 2, descriptors(os.getpid()).get(2, ""), peers)
            found = {}
            for pid, process in self._ours.items():
                every = {fd: channel(pid, fd, target, peers) for fd, target in targets[pid].items()}
                channels = {fd: each for fd, each in every.items() if each and each != stderr}
                with suppress(psutil.Error, ProcessLookupError):
                    listens = not listening.isdisjoint(sockets[pid])
                    found[process] = self._measure(process, channels, said[pid], listens)
            self._last = self._with_habits(found, targets)
            return {each.pid: each for each in self._last.values()}

    def _discover(self) -> None:
        pids = set(psutil.pids())
        self._others &= pids
        new = {}
        for process in _processes(pids - self._others - self._ours.keys()):
            with suppress(psutil.Error):
                new[process] = process.ppid()
        self._ours |= {each.pid: each for each in new if self._is_orphan_of_ours(each)}
        while born := {
            each.pid: each
            for each, parent in new.items()
            if parent in self._ours and each.pid not in self._ours
        }:
            self._ours |= born
        self._others |= {each.pid for each in new} - self._ours.keys()
        self._ours = {pid: each for pid, each in self._ours.items() if is_alive(each)}

    def _is_orphan_of_ours(self, process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            return self._adopted(process) if self._adopted else process.environ().get(MARK) == self.mark
        return False

    def _measure(
        self, process: psutil.Process, channels: dict[int, str], said: int, listens: bool
    ) -> Process:
        with process.oneshot():
            last, (disk, output) = self._last.get(process), _disk_and_output(process)
            born_at = last.usage.born_at if last else _birth(process)
            usage = Usage(process.ppid(), born_at, sum(process.cpu_times()[:4]), disk, said, output)
            stdio = [channels.pop(fd, None) for fd in range(3)]
            session, others = os.getsid(process.pid), set(channels.values())
            return Process(process.pid, session, usage, _arguments(process), stdio, others, listens)

    def _with_habits(
        self, found: dict[psutil.Process, Process], targets: Mapping[int, Mapping[int, str]]
    ) -> dict[psutil.Process, Process]:
        """What costs more to see is looked for only where it can matter."""
        fed = {each for process in found.values() for each in process.channels}
        for handle, each in found.items():
            last = self._last.get(handle)
            if each.stdio[0] in fed and not each.is_shell:
                awaits = (last and last.awaits_input) or awaits_input(each.pid, targets[each.pid])
                found[handle] = replace(each, awaits_input=awaits)
            elif each.awaits_commands or each.parent == os.getpid():
                with suppress(psutil.Error):
                    found[handle] = replace(each, folder=handle.cwd())
        return found


def is_alive(process: psutil.Process) -> bool:
    try:
        # It shows as a zombie once its first thread has ended, though others may still run.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False


def _processes(pids: set[int]) -> Iterator[psutil.Process]:
    for pid in pids:
        with suppress(psutil.Error):
            yield psutil.Process(pid)


def _birth(process: psutil.Process) -> Instant:
    at = process.create_time()
    if sys.platform == "linux":  # There it is counted from a boot time that is known only to the second.
        at += time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - psutil.boot_time()
    return round(at * SECOND) + TICK


def _arguments(process: psutil.Process) -> list[str]:
    with suppress(psutil.AccessDenied, psutil.ZombieProcess):
        return [each[:1024] for each in process.cmdline()[:32]] or [process.name()]
    return [process.name()]


def _disk_and_output(process: psutil.Process) -> tuple[int, int]:
    with suppress(AttributeError, psutil.AccessDenied, psutil.ZombieProcess):  # macOS counts neither.
        counters = process.io_counters()
        return counters.read_bytes + counters.write_bytes, counters.write_chars
    return 0, 0
