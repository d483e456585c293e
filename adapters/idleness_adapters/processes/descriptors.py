"""What a process has open, from Linux's `/proc`. Elsewhere it seems to have nothing."""

import os
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

_MOST = 1024
_MOST_THREADS = 64
_READS = {"x86_64": ("0", "19", "45", "47"), "aarch64": ("63", "65", "207", "212")}.get(
    platform.machine(), ()
)
"""The numbers of `read`, `readv`, `recvfrom` and `recvmsg`."""


def descriptors(pid: int) -> dict[int, str]:
    """The target of each, such as `pipe:[7]`."""
    found = {}
    with suppress(OSError):
        folder = os.open(f"/proc/{pid}/fd", os.O_RDONLY)
        try:
            for name in os.listdir(folder)[:_MOST]:  # noqa: PTH208
                with suppress(OSError):
                    found[int(name)] = os.readlink(name, dir_fd=folder)
        finally:
            os.close(folder)
    return found


def socket_inodes(targets: Mapping[int, str]) -> set[int]:
    return {int(target[8:-1]) for target in targets.values() if target.startswith("socket:[")}


def channel(pid: int, fd: int, target: str, unix_peers: Mapping[int, int]) -> str | None:
    """If it is a pipe, a pair of sockets or a terminal: a name that its other end has too."""
    if target.startswith(("pipe:", "/dev/pts/")) and target != "/dev/pts/ptmx":
        return target
    if target.startswith("socket:[") and (inode := int(target[8:-1])) in unix_peers:
        return f"socket:[{min(inode, unix_peers[inode] or inode)}]"
    if target.endswith("/ptmx"):
        with suppress(OSError):
            if index := re.search(r"tty-index:\s*(\d+)", Path(f"/proc/{pid}/fdinfo/{fd}").read_text()):
                return f"/dev/pts/{index[1]}"
    return None


def awaits_input(pid: int, targets: Mapping[int, str]) -> bool:
    """Whether one of its threads is blocked in reading its standard input, or its event loop watches that."""
    inputs = {fd for fd, target in targets.items() if target == targets.get(0)}
    with suppress(OSError):
        for fd in (fd for fd, target in targets.items() if target == "anon_inode:[eventpoll]"):
            watched = re.findall(r"^tfd: +(\d+)", Path(f"/proc/{pid}/fdinfo/{fd}").read_text(), re.M)
            if not inputs.isdisjoint(map(int, watched)):
                return True
        for thread in islice(Path(f"/proc/{pid}/task").iterdir(), _MOST_THREADS):
            call, *arguments = (thread / "syscall").read_text().split()
            if call in _READS and int(arguments[0], 16) in inputs:
                return True
    return False
