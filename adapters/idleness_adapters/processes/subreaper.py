"""On Linux, a process with one agent adopts all that the agent orphans, and so loses sight of none."""

import os
import subprocess
from contextlib import suppress
from typing import Self

import psutil

from idleness_adapters.head_start import MARK, adopt_orphans


class Subreaper:
    def __init__(self, mark: str | None) -> None:
        """`mark` is that of an agent which has had a head start."""
        # Such as the `tee` of a shell that exec'd us.
        self._strangers = [each for each in psutil.Process().children() if not mark or _mark_of(each) != mark]
        self._children: dict[int, subprocess.Popen[bytes]] = {}

    @classmethod
    def become(cls, mark: str | None) -> Self | None:
        return cls(mark) if adopt_orphans() else None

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


def _mark_of(process: psutil.Process) -> str | None:
    with suppress(psutil.Error):
        return process.environ().get(MARK)
    return None
