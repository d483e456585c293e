"""What the commands can ask of a fleet."""

from datetime import date
from typing import Protocol

from idleness import (
    Retention,
    Run,
    Selection,
)
from idleness.controller.controller import Summary
from idleness.controller.pruning import Pruned
from idleness.controller.usage import Usage
from idleness.durations import Duration, Instant
from idleness.records.local_proxy import LocalProxy
from idleness.records.queries import Listing
from idleness_adapters.text.views import Alarm, Holds, WorkspaceView


class Fleet(Protocol):
    """A store on this machine, or a service. Errors are `IdlenessError`s."""

    async def summary(self) -> Summary: ...

    async def usage(self, first: date | None, last: date | None, by: str | None) -> Usage: ...

    async def workspaces(
        self, selection: Selection | None = None, *, after: str | None = None, limit: int = 100
    ) -> Listing[WorkspaceView]:
        """In the order of their ids, but for the exact matches of a search, which come first."""

    async def count(self, selection: Selection) -> int:
        """It stops at one more than `MOST_COUNTED`."""

    async def workspace(self, id: str) -> WorkspaceView: ...

    async def ids(self, *, after: str, ended: bool, limit: int) -> list[str]:
        """Only the ids of a page, and with them those that cannot be read."""

    async def proxies(self) -> dict[str, LocalProxy]:
        """The proxies that are running on this machine, by their workspace. A service has none."""
        return {}

    async def memory_freed(self) -> int | None:
        """By the sleeps that those proxies' agents are in now. None if there is no such proxy."""
        return None

    async def sleep(self, id: str, *, if_due: bool = False, force: bool = False) -> Run:
        """The finished run, however it ended. Raises `SleepRefused` if none could begin."""

    async def wake(self, id: str) -> WorkspaceView:
        """Return once it is awake. Raises `Refused` if an attempt fails."""

    async def retry(self, id: str) -> Run:
        """Clear its failures, and ask again for the sleep or the wake that failed."""

    async def pause(self, paused: bool) -> None: ...

    async def runs(self, id: str | None, *, archived: bool = False, limit: int = 50) -> Listing[Run]: ...

    async def delete(self, id: str) -> int:
        """Return how many runs were archived."""

    async def holds(self, id: str) -> Holds: ...

    async def hold(
        self, id: str, key: str, duration: Duration | None = None, *, renewal: bool = False
    ) -> Holds: ...

    async def release(self, id: str, key: str) -> None: ...

    async def set_alarm(self, id: str, key: str, at: Instant) -> Alarm: ...

    async def cancel_alarm(self, id: str, key: str) -> None: ...

    async def gc(self, retention: Retention, *, dry_run: bool = False) -> dict[str, Pruned]: ...
