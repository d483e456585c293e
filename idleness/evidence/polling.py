"""Telling whether a process is polling, when its connections are too short to be seen.

A closed connection lingers in the system's table for a minute, with the time of its close but no owner. It is
put down to a process only if that process ran at that very moment, more often than chance would have it. So a
script that polls is told from one that only logs while somebody else uses the network.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from idleness.durations import MINUTE, Duration, Instant
from idleness.evidence.leases import Lease
from idleness.policy import Policy

Span: TypeAlias = tuple[Instant, Instant]

CONNECTION_BYTES = 4096
"""What a connection counts as if its own counters were missed. One in each measure is progress."""
WATCH_FOR = 5 * MINUTE
"""Watching closely costs a little, so it is done only for this long before a lease's ceiling."""

_MARGIN = 12
"""Milliseconds.

The table's times are coarse, and a shell hears of its child's end a moment after the close.
"""
_MOST = 0.75
_BY_CHANCE = 0.03


def worth_watching(lease: Lease, now: Instant, policy: Policy) -> bool:
    return not lease.is_spent(now, policy) and now >= lease.progress_at + policy.ceiling - WATCH_FOR


def polled(
    runs: Sequence[Span], watched_for: Duration, closes: Mapping[str, Sequence[Instant]], since: Instant
) -> bool:
    """Whether it has made a connection after `since`.

    `runs` are the spans in which it ran, and `closes` the times at which connections to each server closed,
    for all the time that it has been watched.
    """
    ran = sum(end - start + 2 * _MARGIN for start, end in runs) / max(watched_for, 1)
    for times in closes.values():
        met = [at for at in times if any(start - _MARGIN <= at <= end + _MARGIN for start, end in runs)]
        if (
            met
            and max(met) > since
            and len(met) >= _MOST * len(times)
            and min(ran, 1) ** len(met) * len(closes) < _BY_CHANCE
        ):
            return True
    return False
