"""A proxy's snapshots: a folder for each run, with what reopens its sessions and an archive of paths."""

import errno
import hashlib
import json
import os
import shutil
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import anyio.to_thread

from idleness import Call, Degraded, RuntimeFailure, Saved
from idleness_adapters.files.home import Home
from idleness_adapters.files.lock import private

PROXY_RUNTIME = "proxy"
SESSIONS = "sessions.json"
FILES = "files.tar.gz"
CHECKSUMS = "SHA256SUMS"
OLD_COPIES = 2
"""A proxy keeps this many beside its current one."""
MOST_ROOM = 2**30
"""An archive leaves a tenth of its disk free, or this many bytes if that is less."""


class NoRoom(RuntimeFailure):
    """The snapshot would have filled the disk. Nothing of it is left."""


class Snapshots:
    """Each is written once, under its run's id, and never changed."""

    def __init__(self, home: Home, paths: Sequence[Path] = ()) -> None:
        self._home, self._paths = home, paths

    async def save(self, run: str, sessions: Mapping[str, object]) -> Saved:
        abandoned = threading.Event()
        try:
            return await anyio.to_thread.run_sync(
                self._save, run, sessions, abandoned, abandon_on_cancel=True
            )
        except OSError as error:
            kind = NoRoom if error.errno in (errno.ENOSPC, errno.EDQUOT) else RuntimeFailure
            raise kind(f"cannot write the snapshot: {error}") from error
        finally:
            abandoned.set()

    async def verify(self, call: Call) -> None:
        await anyio.to_thread.run_sync(_verify, Path(call.snapshot or ""), abandon_on_cancel=True)

    async def discard(self, call: Call) -> None:
        folder = self._home.folder("snapshots") / call.run
        if folder.exists():
            await anyio.to_thread.run_sync(shutil.rmtree, folder)

    def _save(self, run: str, sessions: Mapping[str, object], abandoned: threading.Event) -> Saved:
        folder = self._home.folder("snapshots") / run
        folder.mkdir(mode=0o700)
        try:
            skipped = self._archive(folder, abandoned) if self._paths else []
            _write(folder / SESSIONS, json.dumps({"format": 1, **sessions, "skipped": skipped}, indent=2))
            sums = (f"{_sha256(path)}  {path.name}\n" for path in sorted(folder.iterdir()))
            _write(folder / CHECKSUMS, "".join(sums))
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return Saved(str(folder), sum(path.stat().st_size for path in folder.iterdir()))

    def _archive(self, folder: Path, abandoned: threading.Event) -> list[str]:
        from idleness_adapters.files.archive import write_archive  # Most proxies never need it.

        def check() -> None:
            if abandoned.is_set():
                raise RuntimeFailure("the snapshot was abandoned")
            disk = shutil.disk_usage(folder)
            if disk.free < (room := min(disk.total // 10, MOST_ROOM)):
                raise NoRoom(
                    f"the snapshot would leave less than {room // 2**20} MiB free beside {folder.parent}"
                )

        with open(folder / FILES, "wb", opener=private) as file:
            # Closing any descriptor of SQLite's files drops this process's locks on them.
            ours = set()
            for path in *self._home.own_paths(), folder / FILES:
                with suppress(FileNotFoundError):
                    ours.add(((found := path.stat()).st_dev, found.st_ino))
            skipped = write_archive(self._paths, file, ours, check)
            file.flush()
            os.fsync(file.fileno())
        return skipped


def _verify(folder: Path) -> None:
    try:
        listed = dict(line.split()[::-1] for line in (folder / CHECKSUMS).read_text().splitlines())
        for name, checksum in listed.items():
            if _sha256(folder / name) != checksum:
                raise ValueError(f"{name} does not match its checksum")
        skipped = json.loads((folder / SESSIONS).read_text())["skipped"]
        if FILES in listed:
            from idleness_adapters.files.archive import read_back

            read_back(folder / FILES)
    except Exception as error:
        raise RuntimeFailure(f"the snapshot in {folder} does not read back: {error}") from error
    if skipped:
        raise Degraded(
            f"the snapshot lacks {len(skipped)} paths that could not be read, such as {skipped[0]}"
        )


def _write(path: Path, text: str) -> None:
    with open(path, "w", opener=private) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
