"""An agent's whole process tree: starting it, finding all of it, and ending it.

Agents put their commands in other process groups and sessions, and orphan them. On Linux we become the
subreaper, so that every orphan stays our descendant. Elsewhere we find them by a mark in their environment,
and by remembering those that we have seen.
"""

import ctypes
import logging
import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

import anyio
import psutil

log = logging.getLogger("idleness")

MARK = "IDLENESS_AGENT"
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None

TO_NOTICE_EOF, _TO_OBEY_TERM, _TO_DIE = 1, 3, 10
"""Seconds."""


def _die_with_us() -> None:
    """If the proxy is killed outright, nobody else would end an agent that ignores its closed stdin."""
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))


class Tree:
    """It stays in our process group, so that a client which signals that group reaches the agent too."""

    def __init__(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        self._subreaper = bool(_prctl and _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)) == 0)
        self._mark = secrets.token_hex(8)
        # Such as the `tee` of a shell that exec'd us.
        self._not_ours = set(psutil.Process().children())
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env={**os.environ, **variables, MARK: self._mark},
            preexec_fn=_die_with_us,
        )
        self.root = psutil.Process(self.process.pid)
        self._seen = {self.root}

    def members(self) -> list[psutil.Process]:
        """All that are alive. It reads the system's whole process table."""
        found = set(psutil.Process().children(recursive=True))
        for stranger in self._not_ours:
            found -= {stranger, *_descendants(stranger)}
        if not self._subreaper:
            for orphan in {*self._seen, *filter(self._marked, psutil.process_iter())} - found:
                found |= {orphan, *_descendants(orphan)}
        self._seen = set(filter(_alive, found))
        return list(self._seen)

    def reap(self) -> None:
        """Collect the orphans that have exited. The agent's own exit code is left for `process`."""
        with suppress(ChildProcessError):
            while self._subreaper and (child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
                if child.si_pid == self.process.pid and self.process.returncode is None:
                    self.process.wait()
                else:
                    os.waitpid(child.si_pid, 0)

    async def end(self) -> None:
        """Close its stdin, then ask, then insist, and wait until nothing is left."""
        if not self._subreaper:
            self.members()  # While their parents still show whose they are.
        if self.process.stdin and not self.process.stdin.closed:
            self.process.stdin.close()
            with anyio.move_on_after(TO_NOTICE_EOF):
                await self.exited()
        with anyio.move_on_after(_TO_OBEY_TERM):
            await self._signal_until_gone(signal.SIGTERM)
        with anyio.move_on_after(_TO_DIE):
            await self._signal_until_gone(signal.SIGKILL)
        if self._seen:
            log.warning("could not end these processes: %s", sorted(each.pid for each in self._seen))
        self.process.poll()
        self.reap()

    async def exited(self) -> None:
        while self.process.poll() is None:
            await anyio.sleep(0.01)

    async def _signal_until_gone(self, number: signal.Signals) -> None:
        """A process may start another as it dies, so look again until a look finds none."""
        told: set[psutil.Process] = set()
        while members := set(self.members()):
            for member in members - told:
                with suppress(psutil.Error):
                    member.send_signal(number)
            told |= members
            await anyio.sleep(0.02)

    def _marked(self, process: psutil.Process) -> bool:
        try:
            return process.environ().get(MARK) == self._mark
        except psutil.Error:
            return False


def _descendants(process: psutil.Process) -> list[psutil.Process]:
    try:
        return process.children(recursive=True)
    except psutil.Error:
        return []


def _alive(process: psutil.Process) -> bool:
    try:
        # It shows as a zombie once its first thread has ended, though others may still run.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False
