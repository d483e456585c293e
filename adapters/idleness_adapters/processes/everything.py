"""Every process that this user can see, with what tells a person's from a service's. It needs Linux."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio.to_thread
import psutil

from idleness.durations import SECOND
from idleness.evidence.processes import Process, Processes
from idleness_adapters.processes.table import MARK, ProcessTable

_PTY_MAJOR = 136
_FROM_OUTSIDE = MARK, "SSH_CONNECTION", "TERM", "TMUX"
"""An agent, a login or an exec with a terminal sets one of these."""


class Everything:
    def __init__(self) -> None:
        self._table = ProcessTable("", lambda _: True)

    async def take(self) -> Processes:
        return await anyio.to_thread.run_sync(self._take)

    def _take(self) -> Processes:
        init = _variables(1), _read(1, "cgroup")
        return {pid: _placed(each, *init) for pid, each in self._table.take().items()}


def _placed(process: Process, inits_variables: Mapping[str, str], inits_group: str) -> Process:
    fields = _read(process.pid, "stat").rpartition(")")[2].split()
    if len(fields) > 4 and os.major(device := int(fields[4])) == _PTY_MAJOR:
        terminal = f"/dev/pts/{os.minor(device)}"
        process = replace(process, terminal=terminal, typed_at=_typed_at(terminal))
    if process.parent == 1:
        group, variables, folder = _read(process.pid, "cgroup"), _variables(process.pid), _folder(process.pid)
        process = replace(
            process,
            folder=folder,
            is_anothers=folder is None,
            is_a_unit=group != inits_group and "/system.slice/" in group and ".service" in group,
            from_outside=any(
                each not in ("", "dumb", inits_variables.get(name)) for name, each in variables.items()
            ),
        )
    return process


def _typed_at(terminal: str) -> int | None:
    """Linux moves a terminal's access time when its input is read, though only every 8 s."""
    with suppress(OSError):
        times = Path(terminal).stat()
        return round(times.st_atime * SECOND) if times.st_atime > times.st_ctime else None
    return None


def _folder(pid: int) -> str | None:
    with suppress(psutil.Error):
        return psutil.Process(pid).cwd()
    return None


def _variables(pid: int) -> dict[str, str]:
    with suppress(psutil.Error):
        return {name: each for name, each in psutil.Process(pid).environ().items() if name in _FROM_OUTSIDE}
    return {}


def _read(pid: int, name: str) -> str:
    with suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    return ""
