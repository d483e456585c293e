"""One process of the program, with all that it has started."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import anyio
import anyio.to_thread
import psutil

from idleness import Policy
from idleness.evidence.jobs import Jobs
from idleness.evidence.processes import Survey, tied_to
from idleness_adapters.processes.freezer import TreeFreezer
from idleness_adapters.processes.guard import Guard
from idleness_adapters.processes.table import ProcessTable
from idleness_adapters.processes.tree import Tree
from idleness_adapters.proxy.work_watcher import Watched
from idleness_adapters.terminal.programs.program import Program


class TerminalChild:
    def __init__(
        self, pid: int, session: int, table: ProcessTable, program: Program, policy: Policy, *, whole: bool
    ) -> None:
        self.pid, self.program = pid, program
        self.whole = whole = whole and not program.daemon
        self.exited = anyio.Event()
        self.code = 0
        with suppress(psutil.Error):
            table.add(pid)
        self.guard, self.tree = (
            Guard(pid, session, table.mark, whole=whole),
            Tree(table, pid, session, whole=whole),
        )
        for ours in session, self.guard.process.pid:
            table.leave_out(ours)
        self.freezer = TreeFreezer(self.tree, self.guard)
        self.watched = Watched(
            _WithDaemons(self.tree, program.daemon) if program.daemon else self.tree,
            Jobs(policy),
            self.exited,
            program.origins,
            lambda: program.own_programs,
        )

    @property
    def is_stopped(self) -> bool:
        with suppress(psutil.Error):
            return psutil.Process(self.pid).status() == psutil.STATUS_STOPPED
        return False

    def send(self, number: int) -> None:
        """To its whole job, as a terminal or a shell would."""
        if not self.exited.is_set():
            with suppress(OSError):
                os.killpg(self.pid, number)

    async def end(self) -> None:
        self.freezer.thaw()
        await self.tree.survey()  # While their parents still show whose they are.
        self.guard.let_go(self.tree.tied, self.tree.detached)
        await self.tree.end()
        with anyio.move_on_after(2):
            await self.exited.wait()


class _WithDaemons:
    """What a shared daemon starts in one of our turns is our job. It is only looked at, never signalled."""

    def __init__(self, tree: Tree, arguments: Sequence[str]) -> None:
        self._tree, self._arguments = tree, set(arguments)
        self._table = ProcessTable("", self._is_a_daemon)

    async def survey(self) -> Survey:
        ours, theirs = await self._tree.survey(), await anyio.to_thread.run_sync(self._table.take)
        daemons = [each.pid for each in theirs.values() if self._arguments <= {*each.arguments}]
        tied = {*ours.tied}.union(*(tied_to(each, theirs) for each in daemons))
        return replace(ours, processes={**theirs, **ours.processes}, tied=tied)

    def all_alive(self, pids: Collection[int]) -> bool:
        return all(
            (self._table.handle(pid) and psutil.pid_exists(pid)) or self._tree.all_alive([pid])
            for pid in pids
        )

    def _is_a_daemon(self, process: psutil.Process) -> bool:
        return process.uids().real == os.getuid() and self._arguments <= {*process.cmdline()}
