"""The lock by which a proxy shows that it is alive, and that no other has its workspace's name."""

from contextlib import suppress

from idleness import Clock, Refused
from idleness.durations import SECOND
from idleness_adapters.files.home import Home
from idleness_adapters.files.lock import FileLock


class ProxyName:
    def __init__(self, home: Home, name: str) -> None:
        self._home, self._name = home, name
        self._lock: FileLock | None = None

    async def claim(self, clock: Clock) -> None:
        """Refuse to be a second live proxy. A predecessor that is just exiting gets a moment."""
        with suppress(OSError), clock.move_on_after(2 * SECOND) as patience:
            while not self.held():
                await clock.sleep(SECOND // 20)
        if patience.cancelled_caught:
            raise Refused(f"another proxy is running as {self._name!r}: give this one another --workspace")

    def held(self) -> bool:
        """It takes the name if it can. Raises `OSError` if the folder of locks cannot be used."""
        self._lock = self._lock or self._home.claim_name(self._name)
        return self._lock is not None

    def release(self, *, remove: bool) -> None:
        if self._lock:
            self._lock.release(remove=remove)
        self._lock = None
