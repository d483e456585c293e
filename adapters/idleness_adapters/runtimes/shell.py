"""A command of this machine that leads to a shell in a workspace, as `ssh box sh` does."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import anyio

from idleness import RuntimeFailure


class ShellCommand:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr  # noqa: PT018
        self._process, self._stdin, self._stdout, self.stderr = process, process.stdin, process.stdout, b""
        self._listening = asyncio.create_task(self._listen(process.stderr))

    @classmethod
    async def start(cls, command: Sequence[str], folder: Path, environment: Mapping[str, str]) -> Self:
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        try:
            return cls(
                await asyncio.create_subprocess_exec(
                    *command,
                    cwd=folder,
                    env=environment,
                    start_new_session=True,
                    **pipes,  # type: ignore[arg-type]
                )
            )
        except OSError as error:
            raise RuntimeFailure(f"cannot run shell: {error}") from error

    async def read(self) -> bytes:
        if not (data := await self._stdout.read(2**18)):
            await asyncio.wait([self._listening], timeout=1)
        return data

    async def write(self, data: bytes) -> None:
        try:
            self._stdin.write(data)
            await self._stdin.drain()
        except OSError as error:
            raise RuntimeFailure(f"cannot write to its shell: {error}") from None

    async def close(self) -> None:
        self._stdin.close()
        with anyio.move_on_after(1):
            await self._process.wait()
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._listening.cancel()

    async def _listen(self, stderr: asyncio.StreamReader) -> None:
        while data := await stderr.read(2**16):
            self.stderr = (self.stderr + data)[-1024:]
