"""Time as whole milliseconds, and as people type and read it."""

import re
from typing import TypeAlias

Instant: TypeAlias = int
"""Milliseconds since the epoch."""

Duration: TypeAlias = int
"""Milliseconds."""

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
LONGEST = 36500 * DAY
EPOCH_SECONDS = range(10**9, 10**11)
"""Since 2001, times in seconds are among these. In milliseconds they would be from 1970 to 1973."""

_UNITS = {
    name: size
    for names, size in {
        "ms msec msecs millisecond milliseconds": 1,
        "s sec secs second seconds": SECOND,
        "m min mins minute minutes": MINUTE,
        "h hr hrs hour hours": HOUR,
        "d day days": DAY,
        "w wk week weeks": 7 * DAY,
    }.items()
    for name in names.split()
}
_PART = re.compile(r"(\d{1,15}(?:\.\d{1,9})?|\.\d{1,9})\s*([a-z]+)[\s,]*")


def parse_duration(text: str) -> Duration:
    """Read `90s`, `15 min`, `1h30m` or `7D`. Only zero may go without a unit."""
    words = text.strip().lower()
    if words == "0":
        return 0
    parts = _PART.findall(words)
    if not parts or _PART.sub("", words) or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(f"{text!r} is not a duration: give a number and a unit, such as 90s, 15m or 1h30m")
    total = round(sum(float(number) * _UNITS[unit] for number, unit in parts))
    if total > LONGEST:
        raise ValueError(f"{text!r} is longer than 100 years")
    return total


def format_duration(duration: Duration) -> str:
    """The two largest units, such as `1h30m` or `4m5s`."""
    if duration < 10 * SECOND:
        return f"{round(max(duration, 0) / SECOND, 1):g}s"
    parts: list[tuple[int, str]] = []
    rest = round(duration, -3)
    for unit in "dhms":
        count, rest = divmod(rest, _UNITS[unit])
        if count or parts:
            parts.append((count, unit))
    return "".join(f"{count}{unit}" for count, unit in parts[:2] if count)


def not_an_instant(at: int, now: Instant) -> str | None:
    """What is wrong with a time that somebody has set, if it is plainly in another unit."""
    if at < EPOCH_SECONDS.stop <= now:
        return f"{at} is decades ago: give epoch milliseconds, and not seconds"
    return None


def latest(*instants: Instant | None) -> Instant | None:
    found = None  # Every report calls these a dozen times, and `max` over a generator is five times slower.
    for at in instants:
        if at is not None and (found is None or at > found):
            found = at
    return found


def earliest(*instants: Instant | None) -> Instant | None:
    found = None
    for at in instants:
        if at is not None and (found is None or at < found):
            found = at
    return found
