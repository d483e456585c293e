"""A lock between processes. It imports nothing of ours, so it can be taken first."""

import fcntl
import os
from pathlib import Path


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
