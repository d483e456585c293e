"""File locks, from Linux's `/proc`. Elsewhere there seem to be none."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from idleness.evidence.locks import HeldLock

_HELD = re.compile(r"^lock:\s+\d+: (FLOCK|POSIX|OFDLCK) +\w+ +(READ|WRITE) +\S+ +(\S+) +(\d+)", re.M)
_AWAITED = re.compile(r"-> +\w+ +\w+ +\w+ +\S+ +(\S+)")


def held_by(pid: int, targets: Mapping[int, str]) -> Iterator[HeldLock]:
    """`targets` are its descriptors'."""
    for fd, path in targets.items():
        if path.startswith("/"):
            for kind, access, file, start in _HELD.findall(_read(f"/proc/{pid}/fdinfo/{fd}")):
                yield HeldLock(pid, path, file, kind == "FLOCK", access == "WRITE", int(start))


def awaited_files() -> set[str]:
    """Those for whose lock some process on the machine is blocked."""
    return set(_AWAITED.findall(_read("/proc/locks")))


def _read(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text()
    return ""
