"""Telling a build from a dev server, which look the same on the wire, by the CPU and disk that they use."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from idleness.durations import SECOND, Duration, Instant

REAL_CPU = 0.05
"""Of one core. A server that logs, or a watcher that polls, uses far less."""
REAL_DISK = 64 * 1024
"""Bytes a second."""

TICK = 10
"""The system rounds a start time down by as many milliseconds."""


@dataclass(frozen=True, slots=True)
class Usage:
    """One process's totals since its birth, with those of the children that it has collected."""

    parent: int
    born_at: Instant
    cpu_seconds: float
    disk_bytes: int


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
    return cpu - TICK / SECOND >= REAL_CPU * seconds or disk >= REAL_DISK * seconds > 0


def _lineage(pid: int, usage: Mapping[int, Usage]) -> Iterable[Usage]:
    for _ in usage:  # Bounded, in case reused pids form a loop.
        if pid not in usage:
            return
        yield usage[pid]
        pid = usage[pid].parent
