"""Operations to run in a process of their own, which `kill -9`s itself at a chosen step."""

import asyncio
import itertools
import os
import shutil
import signal
import threading
from contextlib import asynccontextmanager

from idleness import RuntimeFailure, SleepController
from idleness.testing import FakeClock
from idleness_adapters.files import events
from idleness_adapters.stores import open_store
from tests.forked import forks

START = FakeClock().now()

_steps_left = None


def step():
    global _steps_left
    if _steps_left is not None and (_steps_left := _steps_left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)


def killed_at_each_step(operation, folder, *arguments):
    """Yield a copy of `folder` as it is left by a kill at the first step, at the second, and so on."""
    for steps in itertools.count():
        copy = shutil.copytree(folder, folder.with_name(f"{folder.name}-{steps}"))
        process = forks().Process(target=_run, args=(steps, operation, copy, *arguments))
        process.start()
        process.join()
        if process.exitcode == 0:
            return
        assert process.exitcode == -signal.SIGKILL
        yield copy


def _run(steps, operation, *arguments):
    global _steps_left
    _steps_left = steps
    asyncio.run(operation(*arguments))


class Machine:
    """A runtime whose workspace is the file `work`. A stop destroys it."""

    def __init__(self, folder):
        self.folder, self.work = folder, folder / "work"

    async def snapshot(self, call):
        (self.folder / f"{call.run}.snapshot").write_text("half")
        step()
        (self.folder / f"{call.run}.snapshot").write_text(self.work.read_text())
        step()
        return f"{call.run}.snapshot"

    async def verify(self, call):
        if (self.folder / call.snapshot).read_text() != self.work.read_text():
            raise RuntimeFailure("it differs")
        step()

    async def stop(self, call):
        self.work.unlink(missing_ok=True)
        step()

    async def wake(self, call):
        if not self.work.exists():
            shutil.copy(self.folder / call.snapshot, self.work)
        step()

    async def discard(self, call):
        (self.folder / f"{call.run}.snapshot").unlink(missing_ok=True)


class _Stepping(list):
    """A commit's changes. There is a step after those to each table, the last of them before the commit."""

    def __iter__(self):
        for changes in super().__iter__():
            yield changes
            step()


@asynccontextmanager
async def controller_in(folder, elapsed=0):
    async with open_store(folder / "idleness.db") as store:
        write, take_due = store.database.write, store.take_due

        async def stepping_write(changes):
            # A sweep's own record shares a commit only by chance, and the steps must be the same each time.
            if all(each.table == "run_records" for each in changes):
                return await write(changes)
            stale = await write(_Stepping(changes))
            step()
            return stale

        async def stepping_take_due(*arguments):
            taken = await take_due(*arguments)
            step()
            return taken

        store.database.write, store.take_due = stepping_write, stepping_take_due
        yield SleepController(store, Machine(folder), clock=FakeClock(START + elapsed))


async def sweep(folder, elapsed):
    async with controller_in(folder, elapsed) as controller:
        await controller.sweep()


async def delete(folder):
    async with controller_in(folder) as controller:
        await controller.admin.delete("w")


async def rotate(folder, now, max_age):
    """Each line of the rotation's source is a step, the first time that it runs."""
    seen = set()

    def trace(frame, event, _):
        if frame.f_code.co_filename != events.__file__:
            return None
        if frame.f_lineno not in seen:
            seen.add(frame.f_lineno)
            step()
        return trace

    threading.settrace(trace)
    with events.EventLog(folder / "events") as log:
        await log.rotate(now, max_age)
