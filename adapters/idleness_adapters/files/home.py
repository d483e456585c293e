"""The files that proxies keep beside their database, and the locks that show which proxies are alive."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from idleness.values import digest


def default_db() -> Path:
    import platformdirs  # Only where it is needed: a proxy runs beside every agent.

    return platformdirs.user_state_path("idleness") / "idleness.db"


def place_of(db: str | None) -> str:
    """A database's URL, or its whole path."""
    return db if db and "://" in db else str(Path(db or default_db()).expanduser().absolute())


def private(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags, 0o600)


class FileLock:
    """Held by at most one process. The system lets go of it when that process dies, however it does."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._fd: int | None = None

    def try_acquire(self) -> bool:
        while self._fd is None:
            fd = private(str(self.path), os.O_RDWR | os.O_CREAT)
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(fd)
                return False
            if os.fstat(fd).st_nlink:
                self._fd = fd
            else:
                os.close(fd)  # Its last holder removed it while we were opening it.
        return True

    def release(self, *, remove: bool = True) -> None:
        if self._fd is not None:
            if remove and os.fstat(self._fd).st_nlink:  # Otherwise the path may be another's by now.
                self.path.unlink(missing_ok=True)
            os.close(self._fd)
            self._fd = None


@dataclass(frozen=True, slots=True)
class Home:
    db: str

    @property
    def _root(self) -> Path:
        beside = default_db() if "://" in self.db else Path(self.db).resolve()
        return beside.with_name(f"{beside.name}.d")

    def inodes(self, workspace: str) -> list[int | None]:
        """Of the files by which other commands find a proxy. While it has them open, none is reused."""
        paths = [
            self._root / "proxies" / digest(workspace),
            *([] if "://" in self.db else [Path(self.db)]),
        ]
        return [path.stat().st_ino if path.exists() else None for path in paths]

    def own_paths(self) -> list[Path]:
        """The database's files, and the folders beside it."""
        db = [] if "://" in self.db else [Path(self.db).resolve()]
        companions = (Path(f"{path}-{suffix}") for path in db for suffix in ("wal", "shm", "journal"))
        return [*db, *companions, self._root, self._root / "snapshots"]

    def folder(self, name: str) -> Path:
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self._root / name).mkdir(mode=0o700, exist_ok=True)
        return self._root / name

    def claim_name(self, workspace: str) -> FileLock | None:
        """The lock that says that this workspace's proxy is alive; None if another process has it."""
        lock = FileLock(self.folder("proxies") / digest(workspace))
        if not lock.try_acquire():
            return None
        lock.path.write_text(workspace, encoding="utf-8")
        return lock

    def claim_reporter(self, *identity: str) -> FileLock | None:
        """The same for a proxy that reports to a service, where the newer of two would silence the older."""
        lock = FileLock(self.folder("reporters") / digest(*identity))
        return lock if lock.try_acquire() else None

    def proxies(self) -> Iterator[str]:
        """The workspace of each proxy on this machine, and of any killed one that nobody has retired."""
        for path in self._root.glob("proxies/*"):
            with suppress(OSError, UnicodeDecodeError):  # It may be exiting.
                yield path.read_text(encoding="utf-8")

    def dead_proxies(self) -> Iterator[tuple[str, FileLock]]:
        """The workspace of each proxy that was killed, with its lock held."""
        for path in self._root.glob("proxies/*"):
            if (lock := FileLock(path)).try_acquire():
                yield path.read_text(encoding="utf-8"), lock
