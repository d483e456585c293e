"""How much memory an agent holds, and whether there is swap to take it."""

import re
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_ANONYMOUS = re.compile(rb"^Pss_(?:Anon|Shmem): +(\d+) kB", re.M)


def held_by(processes: Iterable[psutil.Process]) -> int:
    """In bytes.

    On Linux it leaves out mapped files, such as the program itself. Those are a cache that other agents
    share, so no sleep can claim to have freed them. Elsewhere it is the resident size.
    """
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += _anonymous(process) if sys.platform == "linux" else process.memory_info().rss
    return total


def _anonymous(process: psutil.Process) -> int:
    with suppress(OSError):
        if sizes := _ANONYMOUS.findall(Path(f"/proc/{process.pid}/smaps_rollup").read_bytes()):
            return 1024 * sum(map(int, sizes))
    return process.memory_full_info().uss  # An old kernel does not tell them apart.


def under(pid: int, but: Collection[int]) -> Iterator[psutil.Process]:
    """Its descendants, less the families of some."""
    left_out = set(but)
    with suppress(psutil.Error):
        for each in psutil.Process(pid).children(recursive=True):  # Each comes after its parent.
            with suppress(psutil.Error):
                if each.pid in left_out or each.ppid() in left_out:
                    left_out.add(each.pid)
                else:
                    yield each


def swap_has_room(size: int) -> bool:
    """macOS makes swap as it needs it."""
    return sys.platform == "darwin" or psutil.swap_memory().free > size


def swap_frees_memory() -> bool:
    """Not if pages may only be compressed and kept, as by zram, zswap and macOS. Nobody can say how much."""

    def says(path: str, word: str) -> bool:
        with suppress(OSError):
            return word in Path(path).read_text(errors="replace")
        return False

    in_memory = says("/proc/swaps", "/zram") or says("/sys/module/zswap/parameters/enabled", "Y")
    return sys.platform == "linux" and not in_memory
