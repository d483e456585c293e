"""A fleet's numbers in words, for `status` and the status page alike."""

from idleness.controller.controller import Summary
from idleness.durations import format_duration

MOST_COUNTED = 500
"""Of a search's matches, each of which has to be read."""


def totals(summary: Summary) -> str:
    """Such as `2 awake (1 idle), 1 asleep; 1h35m slept in all`. Each workspace is counted once."""
    rest = {**summary.conditions, "ended": summary.ended}
    working, idle = rest.pop("working", 0), rest.pop("idle", 0)
    listed = [f"{working + idle:,} awake ({idle:,} idle)"] * bool(working + idle)
    listed += [f"{count:,} {name}" for name, count in rest.items() if count]
    return f"{', '.join(listed)}; {format_duration(summary.slept_for)} slept in all" if listed else ""


def matches(count: int) -> str:
    if count > MOST_COUNTED:
        return f"Over {MOST_COUNTED} matches"
    return "1 match" if count == 1 else f"{count} matches"
