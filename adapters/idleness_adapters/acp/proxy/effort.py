"""Telling a build from a dev server, which look the same on the wire, by the CPU and disk that they use."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import psutil

from idleness.durations import SECOND, Duration, Instant

REAL_CPU = 0.05
"""Of one core. A server that logs, or a watcher that polls, uses far less."""
REAL_DISK = 64 * 1024
"""Bytes a second."""

_TICK = 10
"""The system rounds a start time down by as many milliseconds."""


@dataclass(frozen=True, slots=True)
class Usage:
    """One process's totals since its birth, with those of the children that it has collected."""

    parent: int
    born_at: Instant
    cpu_seconds: float
    disk_bytes: int


def measure(
    members: Iterable[psutil.Process], root: psutil.Process, root_born_at: Instant
) -> dict[int, Usage]:
    """By pid, and without the agent's own process."""
    usage = {}
    for process in members:
        with suppress(psutil.Error), process.oneshot():
            if process != root:
                # Start times rest on a boot time that is known only to the second, so count from the root's.
                born_at = root_born_at + round((process.create_time() - root.create_time()) * SECOND) + _TICK
                usage[process.pid] = Usage(
                    process.ppid(), born_at, sum(process.cpu_times()[:4]), _disk(process)
                )
    return usage


def worked(
    before: Mapping[int, Usage], after: Mapping[int, Usage], elapsed: Duration, since: Instant, until: Instant
) -> bool:
    """Whether the processes born in that span, and their descendants, did real work between two measures."""
    cpu = disk = 0.0
    for pid, now in after.items():
        if any(since <= each.born_at <= until for each in _lineage(pid, after)):
            then = before.get(pid)
            cpu += max(0, now.cpu_seconds - (then.cpu_seconds if then else 0))
            disk += max(0, now.disk_bytes - (then.disk_bytes if then else 0))
    seconds = elapsed / SECOND
    # One tick of the CPU clock can be charged for a moment's work.
    return cpu - _TICK / SECOND >= REAL_CPU * seconds or disk >= REAL_DISK * seconds > 0


def _lineage(pid: int, usage: Mapping[int, Usage]) -> Iterable[Usage]:
    for _ in usage:  # Bounded, in case reused pids form a loop.
        if pid not in usage:
            return
        yield usage[pid]
        pid = usage[pid].parent


def _disk(process: psutil.Process) -> int:
    with suppress(AttributeError, psutil.AccessDenied):  # macOS does not count it.
        counters = process.io_counters()
        return counters.read_bytes + counters.write_bytes
    return 0
