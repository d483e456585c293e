"""A runtime made of commands. They run without a shell, and users' text reaches them only as data."""

import json
import os
import re
import shutil
import signal
import tempfile
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Annotated, get_args

import anyio
import psutil
from anyio.abc import Process
from pydantic import BaseModel, ConfigDict, Field

from idleness import Busy, Call, Degraded, Fenced, Invalid, RuntimeFailure, Saved, Wait
from idleness_adapters.processes.programs import environment_without_ours
from idleness_adapters.resident.entering import Entrance, enter
from idleness_adapters.runtimes.fences import Fences
from idleness_adapters.runtimes.shell import ShellCommand
from idleness_adapters.runtimes.steps import (
    FENCED_STEPS,
    MAX_OUTPUT,
    OptionalStep,
    Result,
    RuntimeStep,
    SteppedRuntime,
    presence,
)
from idleness_adapters.text.views import WaitView

_EXIT_CODES: dict[tuple[RuntimeStep, int], type[RuntimeFailure]] = {
    ("verify", os.EX_DATAERR): Degraded,
    ("stop", os.EX_TEMPFAIL): Busy,
    ("stop", os.EX_NOPERM): Fenced,
    ("freeze", os.EX_TEMPFAIL): Busy,
    ("freeze", os.EX_NOPERM): Fenced,
    ("wake", os.EX_NOPERM): Fenced,
}

Arguments = Annotated[list[Annotated[str, Field(pattern=r"^[^\x00]*$")]], Field(min_length=1)]


class AddedCommands(BaseModel):
    """The commands that an engine's table may have too."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    snapshot: Arguments | None = None
    verify: Arguments | None = None
    notify: Arguments | None = None
    keepalive: Arguments | None = None
    discard: Arguments | None = None


class CommandTable(AddedCommands):
    """A `[runtimes.NAME]` table of the kind `command`."""

    snapshot: Arguments
    verify: Arguments
    stop: Arguments
    wake: Arguments
    freeze: Arguments | None = None
    inspect: Arguments | None = None
    shell: Arguments | None = None
    """It gives `sh` in the workspace, on stdio."""
    agent: Arguments | None = None
    """What the resident runs there."""


class CommandRuntime(SteppedRuntime):
    """A step is over when its command exits. What the command leaves running, as a wake does, stays."""

    def __init__(self, table: AddedCommands, folder: Path, fences: Fences) -> None:
        self._commands: dict[str, list[str]] = table.model_dump(
            include={*get_args(RuntimeStep), "shell"}, exclude_none=True
        )
        super().__init__([step for step in get_args(OptionalStep) if step in self._commands])
        self._folder, self._fences = folder.absolute(), fences
        if isinstance(table, CommandTable) and (table.shell or table.agent):
            if not table.shell:
                raise Invalid("shell", "the gateway needs both shell and agent")
            way_in = partial(self._attach, tuple(table.agent or ()))
            self.abilities = replace(self.abilities, enter=way_in, attach=way_in if table.agent else None)

    async def check(self) -> None:
        for step, (program, *_) in self._commands.items():
            if not shutil.which(self._folder / program if "/" in program else program):
                raise Invalid(step, f"{program!r} is not found, or is not executable")

    async def perform(self, step: RuntimeStep, call: Call, wait: Wait | None = None) -> Result:
        # Files and not pipes, which a process left running would hold open, or be killed by.
        with (
            tempfile.TemporaryFile() as given,
            tempfile.TemporaryFile() as out,
            tempfile.TemporaryFile() as err,
        ):
            given.write(f"{WaitView.of(wait).to_json()}\n".encode() if wait else b"")
            given.seek(0)
            code = await self._run(step, call, _environment(call, wait), given, out, err)
            if code:
                kind = _EXIT_CODES.get((step, code), RuntimeFailure)
                raise kind(f"{step} exited with {code}: {_tail(err)[-2000:]}".removesuffix(": "))
            last_line = _tail(out).rpartition("\n")[2].strip()
            return (
                _saved(last_line)
                if step == "snapshot"
                else presence(last_line)
                if step == "inspect"
                else None
            )

    async def _attach(self, agent: tuple[str, ...], call: Call) -> Entrance:
        shell = partial(ShellCommand.start, self._commands["shell"], self._folder, _environment(call, None))
        return Entrance(partial(enter, shell, call.workspace), agent)

    async def _run(self, step: RuntimeStep, call: Call, env: dict[str, str], *files: IO[bytes]) -> int:
        process, (stdin, stdout, stderr) = None, files
        try:
            async with AsyncExitStack() as stack:
                mark = (
                    await stack.enter_async_context(self._fences.passing(call))
                    if step in FENCED_STEPS
                    else None
                )
                if mark and mark.process:
                    _kill_if_running(*mark.process)
                process = await anyio.open_process(
                    self._commands[step],
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    cwd=self._folder,
                    env=env,
                    start_new_session=True,
                )
                if mark:
                    with suppress(psutil.NoSuchProcess):
                        mark.process = process.pid, psutil.Process(process.pid).create_time()
            return await process.wait()
        except OSError as error:
            raise RuntimeFailure(f"cannot run {step}: {error}") from error
        finally:
            if process and process.returncode is None:
                await _end(process)


def _environment(call: Call, wait: Wait | None) -> dict[str, str]:
    # The service's own variables stay behind: they hold the admin token, and a wake may start an agent.
    env = environment_without_ours()
    ours = {
        **{f"LABEL_{re.sub('[^A-Z0-9]', '_', key.upper())}": value for key, value in call.labels.items()},
        "LABELS": json.dumps(dict(call.labels)),
        "WORKSPACE": call.workspace,
        "RUN": call.run,
        "FENCE": str(call.fence),
        "SNAPSHOT": call.snapshot or "",
        **({"FROZEN": "1"} if call.frozen else {}),
        **({"WAIT": wait.id, "SESSION": wait.session_id} if wait else {}),
    }
    return env | {f"IDLENESS_{name}": value for name, value in ours.items()}


def _tail(file: IO[bytes]) -> str:
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), MAX_OUTPUT, max(0, size - MAX_OUTPUT)).decode(errors="replace").strip()


def _saved(text: str) -> Saved | None:
    """The reference, with or without a tab and a size in bytes."""
    line = re.fullmatch(r"(.+?)(?:\t(\d{1,18}))?", text)
    return Saved(line[1], int(line[2] or 0)) if line else None


async def _end(process: Process) -> None:
    _kill(process.pid)
    with anyio.move_on_after(5, shield=True):
        await process.wait()


def _kill_if_running(pid: int, started_at: float) -> None:
    """A command whose service was killed must not finish its stop after a newer wake."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.create_time() == started_at and process.status() != psutil.STATUS_ZOMBIE:
            _kill(pid)


def _kill(pid: int) -> None:
    """Its process group, and the descendants that have left that group."""
    descendants = []
    with suppress(psutil.Error):
        descendants = psutil.Process(pid).children(recursive=True)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    for each in descendants:
        with suppress(psutil.Error):
            each.kill()
