"""The newest fencing token seen for each workspace, shared by the services on one machine."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import anyio

from idleness import Call, Fenced
from idleness.durations import SECOND, Instant
from idleness.values import digest
from idleness_adapters.files.home import Home
from idleness_adapters.files.lock import FileLock


@dataclass(slots=True)
class Mark:
    fence: int = 0
    process: tuple[int, float] | None = None
    """The id and start time of the last stop or wake command, which may have outlived its service."""


class Fences:
    """A small file for each workspace. It need not survive the machine, for no stale caller does either."""

    def __init__(self, home: Home) -> None:
        self._home = home

    @asynccontextmanager
    async def passing(self, call: Call) -> AsyncIterator[Mark]:
        """Raise `Fenced` if the call is out of date. No other call passes while the block starts this one."""
        path = self._home.folder("fences") / digest(call.workspace)
        lock = FileLock(path)
        while not lock.try_acquire():
            await anyio.sleep(0.01)
        try:
            mark = _read(path)
            if call.fence < mark.fence:
                raise Fenced(f"token {call.fence} is older than {mark.fence}, which {path} records")
            mark.fence = call.fence
            _write(path, mark)
            yield mark
            _write(path, mark)
        finally:
            lock.release(remove=False)

    async def check(self, call: Call) -> None:
        """For a request: once it is sent, only its receiver can refuse it."""
        async with self.passing(call):
            pass

    async def forget(self, before: Instant) -> None:
        """Drop the marks that no call has touched since then."""
        await anyio.to_thread.run_sync(self._forget, before / SECOND)

    def _forget(self, before: float) -> None:
        for path in self._home.folder("fences").iterdir():
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < before and (lock := FileLock(path)).try_acquire():
                    lock.release(remove=path.stat().st_mtime < before)


def _read(path: Path) -> Mark:
    try:
        return Mark(**json.loads(path.read_bytes()))
    except ValueError:
        return Mark()  # The lock has just made the file, or the machine went down before it was on disk.


def _write(path: Path, mark: Mark) -> None:
    # In place, because the file is also the lock, and padded, so that one write replaces all of the last.
    with path.open("r+b", buffering=0) as file:
        os.pwrite(file.fileno(), json.dumps(asdict(mark)).encode().ljust(128), 0)
