"""Archiving folders that are in use: files may vanish or shrink, and there may be very many."""

import os
import stat
import tarfile
from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, TypeAlias

FileId: TypeAlias = tuple[int, int]
"""Device and inode: the same under every name."""


def write_archive(
    paths: Sequence[Path], target: BinaryIO, leave_out: Container[FileId], check: Callable[[], None]
) -> list[str]:
    """Members are named by their absolute paths, less the first slash. Return what could not be read.

    `check` is called often, and may raise. What is in `leave_out` is never opened.
    """
    unread: list[str] = []
    with tarfile.open(fileobj=target, mode="w:gz", compresslevel=1, copybufsize=2**16) as archive:  # type: ignore[call-overload]
        for root in map(os.path.realpath, paths):
            unread += [] if os.path.lexists(root) else [root]
            walk: list[Iterator[str]] = [iter([root])]
            while walk:
                if (path := next(walk[-1], None)) is None:
                    walk.pop()
                    continue
                check()
                try:
                    if _add(archive, path, leave_out, check):
                        walk.append(entry.path for entry in os.scandir(path))
                except (FileNotFoundError, NotADirectoryError):
                    pass  # It has gone, so there is nothing to save.
                except PermissionError:
                    unread.append(path)
    return unread


def read_back(path: Path) -> None:
    with tarfile.open(path, "r|gz") as archive:
        while archive.next():  # As a stream, each step reads through the member before.
            archive.members.clear()  # type: ignore[attr-defined]


def _add(
    archive: tarfile.TarFile, path: str, leave_out: Container[FileId], check: Callable[[], None]
) -> bool:
    """Return whether it is a folder to go into."""
    found = os.lstat(path)
    if (found.st_dev, found.st_ino) in leave_out:
        return False
    if stat.S_ISREG(found.st_mode):
        # It may have been replaced since, and a pipe would never open.
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            member = archive.gettarinfo(arcname=path, fileobj=file)
            archive.addfile(member, _Padded(file, check) if member.isreg() else None)
        if found.st_nlink == 1:
            archive.inodes.pop((found.st_ino, found.st_dev), None)  # type: ignore[attr-defined]
    elif not stat.S_ISSOCK(found.st_mode):
        archive.add(path, recursive=False)
    archive.members.clear()  # type: ignore[attr-defined]
    return stat.S_ISDIR(found.st_mode)


class _Padded:
    """A member's size is written before its data. So, as in `tar`, a file that shrinks ends in zeros."""

    def __init__(self, file: BinaryIO, check: Callable[[], None]) -> None:
        self._file, self._check = file, check

    def read(self, size: int = 0, /) -> bytes:
        self._check()
        return self._file.read(size).ljust(size, b"\0")
