"""Moving another process's memory to swap, and back. It needs Linux and `CAP_SYS_NICE`, or does nothing."""

import ctypes
import errno
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_PIDFD_OPEN, _PROCESS_MADVISE, _WILLNEED, _PAGEOUT = 434, 440, 3, 21
_REGION = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) .*?^Rss: +(\d+).*?^Swap: +(\d+)", re.M | re.S)
_LEAST, _MOST = 2**25, 2**30
"""Bytes in one call, which cannot be interrupted. Runtimes reserve vast regions, and touch little of them."""


def page_out(pids: Iterable[int], wanted: Callable[[], bool]) -> None:
    for pid in pids:
        _advise(pid, _PAGEOUT, wanted)


def prefetch(pids: Iterable[int], wanted: Callable[[], bool]) -> None:
    """One long read is much quicker than a fault for each page."""
    for pid in pids:
        _advise(pid, _WILLNEED, wanted)


def _advise(pid: int, advice: int, wanted: Callable[[], bool]) -> None:
    if sys.platform != "linux":
        return
    syscall = ctypes.CDLL(None, use_errno=True).syscall
    if (descriptor := syscall(_PIDFD_OPEN, pid, 0)) < 0:  # Some builds of Python have no `os.pidfd_open`.
        return
    with suppress(OSError), os.fdopen(descriptor, "rb", 0) as process:
        for piece in _pieces(pid, swapped=advice == _WILLNEED):
            arguments = process.fileno(), (ctypes.c_size_t * 2)(*piece), ctypes.c_size_t(1), advice, 0
            # Any other error concerns one region, such as a locked one.
            if not wanted() or (
                syscall(_PROCESS_MADVISE, *arguments) < 0
                and ctypes.get_errno() in (errno.EPERM, errno.ENOSYS)
            ):
                return


def _pieces(pid: int, *, swapped: bool) -> Iterator[tuple[int, int]]:
    for start, end, in_memory, in_swap in _REGION.findall(Path(f"/proc/{pid}/smaps").read_bytes()):
        if int(in_swap if swapped else in_memory):
            first, last = int(start, 16), int(end, 16)
            step = _LEAST if last - first <= _MOST else _MOST
            yield from ((at, min(step, last - at)) for at in range(first, last, step))
