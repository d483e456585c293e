"""The process's limit on open files, shared out: half for connections, and half for calls to runtimes."""

import resource
import sys

from idleness import Limits

_WANTED = 10240 if sys.platform == "darwin" else 65536
"""On macOS a greater soft limit may be refused, whatever the hard one."""
_FOR_EACH_CALL = 32
"""A command holds three files, and each kind of call has room of its own."""


def raise_limit() -> int:
    """Return the limit that is then in force."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _WANTED:
        soft = hard if 0 <= hard < _WANTED else _WANTED
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return soft if soft >= 0 else _WANTED


def fitted(limits: Limits, runtimes: int) -> Limits:
    """Unless it was set, `concurrent_calls` is lowered until no call can fail for want of a file."""
    room = max(1, raise_limit() // 2 // _FOR_EACH_CALL // max(1, runtimes))
    if "concurrent_calls" in limits.model_fields_set or limits.concurrent_calls <= room:
        return limits
    return limits.model_copy(update={"concurrent_calls": room})
