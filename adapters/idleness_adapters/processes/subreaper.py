"""On Linux, a process with one agent adopts all that the agent orphans, and so loses sight of none."""

import ctypes
import os
import subprocess
import sys
from contextlib import suppress
from typing import Self

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> bool:
    """Whether this process now does. Only Linux can."""
    return sys.platform == "linux" and not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


class Subreaper:
    def __init__(self) -> None:
        self._strangers = psutil.Process().children()  # Such as the `tee` of a shell that exec'd us.
        self._children: dict[int, subprocess.Popen[bytes]] = {}

    @classmethod
    def become(cls) -> Self | None:
        return cls() if adopt_orphans() else None

    def started(self, *children: subprocess.Popen[bytes]) -> None:
        self._children = {child.pid: child for child in children}

    def adopted(self, process: psutil.Process) -> bool:
        return process.ppid() == os.getpid() and process not in self._strangers

    def reap(self) -> None:
        """Collect the orphans that have exited."""
        with suppress(ChildProcessError):
            while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if (known := self._children.get(child.si_pid)) and known.returncode is None:
                    known.wait()
                else:
                    with suppress(ChildProcessError):
                        os.waitpid(child.si_pid, 0)
