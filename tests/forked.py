"""Real `idleness` processes that start at once: each is forked from one that has imported the program.

Importing takes half a second, which is more than most tests do. Start `IDLENESS` with `subprocess` where
the test is about a fresh interpreter, or about the process's parent, terminal or limits.
"""

import asyncio
import multiprocessing
import os
import runpy
import signal
import sys
import tempfile
from contextlib import chdir, suppress
from functools import cache
from multiprocessing import forkserver
from multiprocessing.reduction import DupFd
from pathlib import Path

IDLENESS = (sys.executable, "-m", "idleness_adapters")


@cache
def forks():
    """A context of `multiprocessing`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.preloaded"])
    with chdir(Path(__file__).parents[1]):  # That is where the server looks for it.
        forkserver.ensure_running()
    return context


class Forked:
    """Like `subprocess.Popen` of `idleness ARGUMENTS`. `prelude` is Python that it runs first."""

    def __init__(self, *arguments, stdin=None, stdout=None, stderr=None, env=None, cwd=".", prelude=""):
        with Path(os.devnull).open("r+b") as nothing:
            streams = [_Passed(each or nothing) for each in (stdin, stdout, stderr)]
            given = [*map(str, arguments)], streams, dict(env or os.environ), cwd, prelude
            self._process = forks().Process(target=_main, args=given, daemon=True)
            self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=120):
        self._process.join(timeout)
        assert self.returncode is not None, "it never ended"
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class AsyncForked(Forked):
    """Like `asyncio.subprocess.Process`."""

    @classmethod
    async def with_pipes(cls, *arguments, limit=2**16, **options):
        (its_input, to_it), (from_it, its_output) = _pipe(), _pipe()
        with its_input, its_output:
            self = cls(*arguments, stdin=its_input, stdout=its_output, **options)
        loop, self.stdout = asyncio.get_running_loop(), asyncio.StreamReader(limit)
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(self.stdout), from_it)
        pipe, protocol = await loop.connect_write_pipe(lambda: asyncio.StreamReaderProtocol(None), to_it)
        self.stdin = asyncio.StreamWriter(pipe, protocol, None, loop)
        return self

    async def wait(self):
        async with asyncio.timeout(120):
            while self.returncode is None:
                await asyncio.sleep(0.005)
        return self.returncode


def outcome(*arguments, **options):
    """The exit code of `idleness ARGUMENTS`, and all that it printed."""
    with tempfile.TemporaryFile("w+") as output:
        code = Forked(*arguments, stdout=output, stderr=output, **options).wait(300)
        output.seek(0)
        return code, output.read()


async def async_outcome(*arguments, **options):
    with tempfile.TemporaryFile("w+") as output:
        code = await AsyncForked(*arguments, stdout=output, stderr=output, **options).wait()
        output.seek(0)
        return code, output.read()


def _pipe():
    reading, writing = os.pipe()
    return os.fdopen(reading, "rb", 0), os.fdopen(writing, "wb", 0)


class _Passed:
    """An open file, on its way to the new process."""

    def __init__(self, file):
        self._file = file

    def __getstate__(self):
        return {"descriptor": DupFd(self._file.fileno())}


def _main(arguments, streams, env, cwd, prelude):
    descriptors = [each.descriptor.detach() for each in streams]
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
    for descriptor in set(descriptors):
        os.close(descriptor)
    sys.stdin, sys.argv[1:] = os.fdopen(0), arguments
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    exec(prelude, {})
    runpy.run_module("idleness_adapters", run_name="__main__")
