"""An agent inside a container or a pod, reached by the engine's exec.

The image needs only the agent. If it also has `sh`, the agent's processes are marked, so that they can be
found and ended. Without it, an agent that ignores the end of its input runs on until its workspace stops.
"""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from typing import Protocol, TypeAlias

import anyio

from idleness import RuntimeFailure
from idleness.evidence.effort import Usage
from idleness.evidence.processes import Process, Processes, left_by, tied_to
from idleness_adapters.processes.table import MARK
from idleness_adapters.processes.tree import end_in_turn
from idleness_adapters.proxy.links.lines import BACKLOG, Lines
from idleness_adapters.proxy.ports import AgentFailure, AgentLink, Exit, Launcher, Listener

log = logging.getLogger("idleness")

_TO_EXIT, _TO_ANSWER = 1, 5
"""Seconds."""
_LIST = """\
for p in /proc/[0-9]*; do
    marked=
    while IFS= read -r line || [ -n "$line" ]; do
        case $line in *"$1"*) marked=1;; esac
        line=
    done <"$p/environ"
    [ -n "$marked" ] && read -r stat <"$p/stat" || continue
    out=file
    for fd in "$p/fd/1" "$p/fd/2"; do
        if [ -p "$fd" ] || [ -S "$fd" ]; then out=pipe; fi
    done
    echo "$out ${p#/proc/} ${stat##*) }"
done 2>/dev/null
echo end"""
"""With nothing but the shell's own commands: where each marked process writes, its pid, and the rest of its
`stat`.
"""


class Execution(Protocol):
    """A command that runs inside a workspace. Any method may raise `RuntimeFailure`."""

    stderr: bytes
    """The end of what it has written there."""

    async def read(self) -> bytes:
        """Empty at the end of its output."""

    async def write(self, data: bytes) -> None: ...

    async def exit_code(self) -> int | None: ...

    async def close(self) -> None:
        """That ends its input."""


Execute: TypeAlias = Callable[[Sequence[str]], Awaitable[Execution]]


class Inside:
    """The processes that one attachment has started in a workspace, whichever replica did so."""

    def __init__(self, execute: Execute, name: str) -> None:
        self._execute, self.mark = execute, f"{MARK}={name}."
        self.has_shell: bool | None = None
        self._agents: set[int] = set()
        self._tied: Collection[int] = ()
        self._detached: Collection[int] = ()

    async def survey(self) -> None:
        """Note which are tied to the agent, while it lives to show that."""
        processes = await self._list()
        self._agents = {pid for pid, each in processes.items() if each.parent == 0}  # An exec's is outside.
        if self._agents:
            self._tied = {pid for agent in self._agents for pid in tied_to(agent, processes)}
        else:
            self._tied = left_by(self._tied, self._detached, processes, session=-1)
        self._detached = processes.keys() - self._tied

    async def end(self, grace: float = 0) -> None:
        """The agent gets `grace` seconds to exit by itself."""

        async def left() -> set[int]:
            if self._tied:
                processes = await self._list()
                self._tied = left_by(self._tied, self._detached, processes, session=-1)
            return set(self._tied)

        async def send(pids: Collection[int], number: signal.Signals) -> None:
            await self._run('kill -s "$@"', number.name.removeprefix("SIG"), *map(str, pids))

        with anyio.move_on_after(grace):
            while self._agents & await left():
                await anyio.sleep(0.02)
        await end_in_turn(left, send)

    async def _list(self) -> Processes:
        if self.has_shell is False:
            return {}
        lines = await self._run(_LIST, self.mark)
        if lines[-1:] == ["end"]:
            self.has_shell = True
        found = {}
        for line in lines[:-1]:
            with suppress(ValueError):
                out, pid, _, parent, _, session, *_ = line.split()
                stdio = None, "pipe" if out == "pipe" else None, None
                found[int(pid)] = Process(int(pid), int(session), Usage(int(parent), 0, 0, 0), (), stdio)
        return found

    async def _run(self, script: str, *arguments: str) -> list[str]:
        """A workspace that has stopped, or has no shell, gives nothing."""
        output = b""
        with suppress(RuntimeFailure), anyio.move_on_after(_TO_ANSWER):
            execution = await self._execute(["sh", "-c", script, "idleness", *arguments])
            try:
                while len(output) < 2**20 and (data := await execution.read()):
                    output += data
            finally:
                with anyio.CancelScope(shield=True):
                    await execution.close()
        return output.decode(errors="replace").splitlines()


class ExecLauncher(Launcher):
    def __init__(self, execute: Execute, command: Sequence[str], name: str) -> None:
        self._execute, self._command, self._inside = execute, command, Inside(execute, name)

    async def end_leftovers(self) -> None:
        await self._inside.survey()
        await self._inside.end()

    async def launch(self) -> AgentLink:
        if not self._inside.has_shell:
            await self.end_leftovers()
        marking = (
            ["sh", "-c", f'export {self._inside.mark}; exec "$@"', "idleness"]
            if self._inside.has_shell
            else []
        )
        try:
            return AttachedLink(await self._execute([*marking, *self._command]), self._inside)
        except RuntimeFailure as failure:
            log.warning("cannot attach to an agent: %s", failure)
            raise AgentFailure(
                "the service cannot attach to the workspace, and its log says why"
            ) from failure


class AttachedLink(AgentLink):
    processes = freezer = None

    def __init__(self, execution: Execution, inside: Inside) -> None:
        self._execution, self._inside = execution, inside
        self._waiting = bytearray()
        self._closed = False
        self._to_write, self._reading = asyncio.Event(), asyncio.Event()

    @property
    def full(self) -> bool:
        return len(self._waiting) > BACKLOG

    @property
    def broken(self) -> bool:
        return self._closed

    def listen(self, listener: Listener) -> None:
        self._listener = listener
        self._tasks = asyncio.create_task(self._read(Lines(listener))), asyncio.create_task(self._write())

    def flow(self, reading: bool) -> None:
        self._reading.set() if reading else self._reading.clear()

    def catch_up(self) -> None:
        """Nothing waits here: each frame is passed on as it arrives."""

    def send(self, frames: Sequence[bytes]) -> None:
        if frames and not self._closed:
            self._waiting += b"\n".join((*frames, b""))
            self._to_write.set()

    async def flush(self) -> None:
        while self._waiting and not self._closed:
            await anyio.sleep(0.01)

    def close(self) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()

    async def end_input(self) -> None:
        """An exec's input ends only with its connection."""

    async def exit(self) -> Exit:
        code = None
        with suppress(RuntimeFailure), anyio.move_on_after(_TO_EXIT):
            code = await self._execution.exit_code()
        how = "the connection to the agent was lost" if code is None else f"the agent exited with code {code}"
        return Exit(how, code).explained_by(self._execution.stderr)

    async def stop(self) -> None:
        self.close()
        await asyncio.wait(self._tasks)
        await self._inside.survey()
        with suppress(RuntimeFailure), anyio.move_on_after(_TO_ANSWER):
            await self._execution.close()
        await self._inside.end(grace=_TO_EXIT)

    async def _read(self, lines: Lines) -> None:
        with suppress(RuntimeFailure):
            while await self._reading.wait() and (data := await self._execution.read()):
                lines.feed(data)
            lines.end()
        self._listener.ended()

    async def _write(self) -> None:
        with suppress(RuntimeFailure):
            while await self._to_write.wait():
                self._to_write.clear()
                while data := bytes(self._waiting[:BACKLOG]):
                    was_full = self.full
                    await self._execution.write(data)
                    del self._waiting[: len(data)]
                    if was_full:
                        self._listener.pressure_changed()
        self._listener.ended()
