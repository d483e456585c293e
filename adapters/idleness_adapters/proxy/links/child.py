"""An agent that is a child of this process."""

import asyncio
import os
import secrets
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Protocol

import anyio
import psutil

from idleness_adapters.processes.guard import Guard
from idleness_adapters.processes.table import MARK, ProcessTable
from idleness_adapters.processes.tree import Tree
from idleness_adapters.proxy import ports
from idleness_adapters.proxy.links.pipes import PipeLink, read_now
from idleness_adapters.proxy.ports import AgentFailure, AgentLink, Exit, Launcher, Listener

_TO_EXIT = 1
"""Seconds for which it may outlive its input or its output."""


class OrphanAdopter(Protocol):
    """A process that has one agent, and adopts all that it orphans, whatever their environment."""

    def started(self, *children: subprocess.Popen[bytes]) -> None:
        """These are no orphans, and their exit codes must be left for them."""

    def adopted(self, process: psutil.Process) -> bool: ...


class ChildLauncher(Launcher):
    """`folder` is looked up at each launch, because the one that we started in may have been replaced.

    The agent stays in our process group, so that a client which signals that group reaches it too.
    `stderr` gives what has lately been written to our standard error, if nobody else reads that.
    """

    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        adopter: OrphanAdopter | None = None,
        *,
        end_detached: bool = False,
        stderr: Callable[[], bytes] = bytes,
    ) -> None:
        self._command, self._folder, self._adopter, self._whole = command, folder, adopter, end_detached
        mark = secrets.token_hex(8)
        self._table = ProcessTable(mark, adopter.adopted if adopter else None)
        self._environment, self._stderr = {**environment, "PWD": str(folder), MARK: mark}, stderr

    async def launch(self) -> AgentLink:
        try:
            process = subprocess.Popen(
                self._command,
                0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=self._folder,
                env=self._environment,
            )
            session = os.getsid(0)
            self._table.add(process.pid)
            pipes = process.stdin, process.stdout
            guard = Guard(process.pid, session, self._table.mark, whole=self._whole, pipes=pipes)
        except OSError as error:
            if not self._folder.is_dir():
                raise AgentFailure(f"its folder, {self._folder}, is gone: make it again") from error
            raise AgentFailure(f"cannot run {self._command[0]}: {error.strerror}") from error
        self._table.leave_out(guard.process.pid)
        if self._adopter:
            self._adopter.started(process, guard.process)
        tree = Tree(self._table, process.pid, session, whole=self._whole)
        return ChildLink(process, tree, guard, self._stderr)


class ChildLink(PipeLink, AgentLink):
    def __init__(
        self, process: subprocess.Popen[bytes], tree: Tree, guard: Guard, stderr: Callable[[], bytes]
    ) -> None:
        self._process, self._tree, self._guard, self._stderr = process, tree, guard, stderr
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._stdin, self._stdout = self._process.stdin, self._process.stdout
        os.set_blocking(self._stdin.fileno(), False)
        super().__init__(self._stdout.fileno(), self._stdin.fileno())
        self._exited = anyio.Event()

    def listen(self, listener: Listener) -> None:
        """A process that it left may keep its output open, so its exit is watched for as well."""
        super().listen(listener)

        def exited() -> None:
            self._exited.set()
            listener.ended()

        def wait(process: subprocess.Popen[bytes], loop: asyncio.AbstractEventLoop) -> None:
            process.wait()
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(exited)

        threading.Thread(target=wait, args=(self._process, self._loop), daemon=True).start()

    async def end_input(self) -> None:
        await self._tree.survey()  # While their parents still show whose they are.
        self._tree.ending = True
        self._guard.let_go(self._tree.tied, self._tree.detached)
        self._stop_writing()
        self._stdin.close()

    async def exit(self) -> Exit:
        with anyio.move_on_after(_TO_EXIT):
            await self._exited.wait()
        code = self._process.returncode
        if code is None:
            return Exit("the agent closed its output")
        if code < 0:
            return Exit(f"the agent was killed by signal {-code} ({signal.strsignal(-code)})", code)
        return Exit(f"the agent exited with code {code}", code).explained_by(self._stderr())

    async def stop(self) -> None:
        """Its last words are read and dropped, so that a full pipe cannot hang it."""

        async def drain() -> None:
            while True:
                await anyio.wait_readable(self._stdout)
                if read_now(self._stdout.fileno()) == b"":
                    return

        self.close()
        with self._stdout:
            async with anyio.create_task_group() as group:
                group.start_soon(drain)
                if not self._stdin.closed:
                    await self.end_input()
                    await self.exit()
                await self._tree.end()
                await self.exit()
                group.cancel_scope.cancel()
        self._guard.dismiss()

    @property
    def processes(self) -> Tree | None:
        return self._tree

    @cached_property
    def freezer(self) -> ports.Freezer | None:
        from idleness_adapters.processes.freezer import TreeFreezer  # Late: most sleeps are stops.

        return TreeFreezer(self._tree, self._guard)
