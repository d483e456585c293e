"""The files that proxies keep beside their database, and the locks that show which proxies are alive."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from idleness.values import digest
from idleness_adapters.files.lock import FileLock


def default_db() -> Path:
    import platformdirs  # Only where it is needed: a proxy runs beside every agent.

    return platformdirs.user_state_path("idleness") / "idleness.db"


def place_of(db: str | None) -> str:
    """A database's URL, or its whole path."""
    return db if db and "://" in db else str(Path(db or default_db()).expanduser().absolute())


@dataclass(frozen=True, slots=True)
class Home:
    db: str

    @property
    def root(self) -> Path:
        beside = default_db() if "://" in self.db else Path(self.db).resolve()
        return beside.with_name(f"{beside.name}.d")

    def inodes(self, workspace: str) -> list[int | None]:
        """Of the files by which other commands find a proxy. While it has them open, none is reused."""
        paths = [
            self.root / "proxies" / digest(workspace),
            *([] if "://" in self.db else [Path(self.db)]),
        ]
        return [path.stat().st_ino if path.exists() else None for path in paths]

    def own_paths(self) -> list[Path]:
        """The database's files, and the folders beside it."""
        db = [] if "://" in self.db else [Path(self.db).resolve()]
        companions = (Path(f"{path}-{suffix}") for path in db for suffix in ("wal", "shm", "journal"))
        return [*db, *companions, self.root, self.root / "snapshots"]

    def folder(self, name: str) -> Path:
        folder = self.root / name
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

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
        for path in self.root.glob("proxies/*"):
            with suppress(OSError, UnicodeDecodeError):  # It may be exiting.
                yield path.read_text(encoding="utf-8")

    def dead_proxies(self) -> Iterator[tuple[str, FileLock]]:
        """The workspace of each proxy that was killed, with its lock held."""
        for path in self.root.glob("proxies/*"):
            if (lock := FileLock(path)).try_acquire():
                yield path.read_text(encoding="utf-8"), lock
