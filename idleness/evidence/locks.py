"""Which file locks a freeze must not catch: another program may want them, and not be seen to wait."""

from collections.abc import Collection
from dataclasses import dataclass

_SQLITE_READERS = 0x40000002
"""Where the range begins that SQLite locks while it reads a database."""


@dataclass(frozen=True, slots=True)
class HeldLock:
    pid: int
    path: str
    file: str
    """Its device and inode, as the system's table of locks has them."""
    whole: bool
    """By `flock`, and not on a range of bytes."""
    exclusive: bool
    start: int = 0


def is_in_the_way(lock: HeldLock, own: Collection[int], open_paths: Collection[str]) -> bool:
    """`own` are the agent's own processes, and `open_paths` all that the lock's holder has open."""
    if lock.whole:
        return lock.exclusive and lock.pid not in own  # Some agents lock their state for life.
    # A reader shuts writers out of a SQLite database, unless that has a write-ahead log.
    return lock.exclusive or (lock.start == _SQLITE_READERS and f"{lock.path}-wal" not in open_paths)
