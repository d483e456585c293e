"""The events file: one JSON line for each run that ends, with one writer and a bounded rotation."""

import json
import logging
import os
import shutil
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

import anyio.to_thread

from idleness import Invalid, Refused, Run
from idleness.durations import DAY, Duration, Instant
from idleness.values import Value
from idleness_adapters.files.lock import FileLock, private

log = logging.getLogger("idleness")

ARCHIVE_BYTES = 64 * 2**20
"""`FILE.1` keeps the newest lines that fit in this."""


class InUse(Refused):
    """Another process is the file's writer."""


@dataclass(frozen=True)
class Rotated(Value):
    moved: int = 0
    bytes: int = 0
    malformed: int = 0
    """Of the moved lines. They move with their neighbours, byte for byte."""
    dropped: int = 0
    """The oldest lines, for which `FILE.1` had no room."""


class EventLog:
    """Use it with `with`, which makes this process the file's one writer."""

    def __init__(self, path: Path, *, archive_bytes: int = ARCHIVE_BYTES) -> None:
        if (path.exists() and not path.is_file()) or not path.parent.is_dir():
            raise Invalid(str(path), "events need a regular file, in a folder that exists")
        # Every name of the file must lead to the same lock, and a rotation must not replace a link.
        self._path, self._archive_bytes = path.resolve(), archive_bytes
        self._archive, self._new_archive, self._new, lock = (
            self._path.with_name(self._path.name + suffix) for suffix in (".1", ".1.new", ".new", ".lock")
        )
        self._lock = FileLock(lock)
        self._rotating = threading.Lock()
        self._pending: list[bytes] = []

    def __enter__(self) -> Self:
        open(self._path, "ab", opener=private).close()  # If it cannot be written, say so at the start.
        if not self._lock.try_acquire():
            raise InUse(f"another process is writing events to {self._path}")
        return self

    def __exit__(self, *_: object) -> None:
        self._flush(wait=True)  # A cancelled rotation's thread may still be at work.
        self._lock.release()

    def append(self, run: Run) -> None:
        """A listener for `SleepController.on_run`. A full disk loses the line, never the sleep."""
        self._pending.append(json.dumps({"at": run.at, **run.to_dict()}, separators=(",", ":")).encode())
        self._flush()

    async def rotate(self, now: Instant, max_age: Duration, *, dry_run: bool = False) -> Rotated:
        """Move old lines into `FILE.1`. A kill at any point neither loses nor repeats one of them."""

        def alone() -> Rotated:
            with self._rotating:
                return self._rotate(now, max_age, dry_run)

        try:
            return await anyio.to_thread.run_sync(alone)
        finally:
            self._flush()

    def _flush(self, *, wait: bool = False) -> None:
        """Write the pending lines, unless a rotation has the file."""
        if self._rotating.acquire(blocking=wait):
            try:
                lines, self._pending = self._pending, []
                if lines:
                    self._write(b"\n".join(lines) + b"\n")
            finally:
                self._rotating.release()

    def _write(self, lines: bytes) -> None:
        try:
            self._recover()
            with open(self._path, "a+b", opener=private) as file:
                torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
                file.write(b"\n" + lines if torn else lines)
        except OSError as error:
            log.warning("cannot write to %s: %s", self._path, error.strerror)

    def _rotate(self, now: Instant, max_age: Duration, dry_run: bool) -> Rotated:
        if not dry_run:
            self._recover()
        current = self._new if self._new.exists() and not self._new_archive.exists() else self._path
        if not current.exists():
            return Rotated()
        with current.open("rb") as file:
            moved, size, malformed = _old_lines(file, now, max_age)
            if not moved:
                return Rotated()
            sources = [(self._archive, self._archive.stat().st_size)] if self._archive.exists() else []
            with open(os.devnull if dry_run else self._new_archive, "wb", opener=private) as archive:
                dropped = _copy_newest([*sources, (current, size)], archive, self._archive_bytes)
                if dry_run:
                    return Rotated(moved, size, malformed, dropped)
                _sync(archive)
            with open(self._new, "wb", opener=private) as rest:
                file.seek(size)
                shutil.copyfileobj(file, rest)
                _sync(rest)
        self._new_archive.replace(self._archive)  # The point of no return.
        self._new.replace(self._path)
        return Rotated(moved, size, malformed, dropped)

    def _recover(self) -> None:
        """Undo a rotation that was killed before its point of no return, or finish one killed after it."""
        if self._new_archive.exists():
            self._new.unlink(missing_ok=True)
            self._new_archive.unlink()
        elif self._new.exists():
            self._new.replace(self._path)


def _old_lines(file: BinaryIO, now: Instant, max_age: Duration) -> tuple[int, int, int]:
    """The lines before the first recent one: their number, their size, and how many are malformed."""
    count = size = malformed = 0
    for line in file:
        try:
            # A line from a clock that was far ahead must not hold back all that follow it.
            if now - max_age < json.loads(line)["at"] <= now + DAY:
                break
        except (ValueError, KeyError, TypeError, RecursionError):
            malformed += 1
        count, size = count + 1, size + len(line)
    return count, size, malformed


def _copy_newest(sources: list[tuple[Path, int]], target: BinaryIO, limit: int) -> int:
    """Copy as many of the last lines as fit, from the first bytes of each source. Count the others."""
    excess, dropped = sum(size for _, size in sources) - limit, 0
    for path, size in sources:
        with path.open("rb") as source:
            while source.tell() < size and (line := source.readline()):
                if excess > 0:
                    excess, dropped = excess - len(line), dropped + 1
                else:
                    target.write(line if line.endswith(b"\n") else line + b"\n")
    return dropped


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
