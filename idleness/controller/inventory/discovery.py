"""Following an inventory: list, watch, and list again after any break.

A listing registers what is new. Beyond that, it and the events only say which workspaces to look at, and
`drift.reconcile` reads the record and the engine afresh. Replicas may all do this at once.
"""

import itertools
from collections.abc import Mapping
from contextlib import suppress

import anyio

from idleness.controller.inventory import drift
from idleness.controller.limits import Limits
from idleness.controller.repository import BATCH, Repository, log, trace_of
from idleness.durations import MINUTE, SECOND, Instant
from idleness.errors import Cause, IdlenessError, NotFound, UnreadableRecord
from idleness.ports import Sighting, Watch
from idleness.records.backoff import backoff
from idleness.records.queries import Query
from idleness.records.workspace import Workspace

_FIRST_RETRY = SECOND // 4
_LAST_RETRY = 4 * SECOND
_AT_ONCE = 8


class InventoryFollower:
    def __init__(self, repo: Repository, runtime: str, limits: Limits) -> None:
        self._repo, self._runtime, self._limits = repo, runtime, limits
        self._changes: dict[str, int] = {}
        """The workspaces that are being reconciled, each with a count of its events."""
        self._room = anyio.Semaphore(_AT_ONCE)
        self._listed = self._broken = False
        self._quiet_until: Instant = 0

    async def run(self, watch: Watch) -> None:
        clock, breaks = self._repo.clock, 0
        async with anyio.create_task_group() as self._group:
            while True:
                began_at, self._listed = clock.now(), False
                try:
                    # A watch can lose an event, or hang in silence, so none is trusted for long.
                    with clock.move_on_after(self._limits.relist):
                        await watch(self._compare, self._changed)
                    if not self._listed:
                        raise TimeoutError("no listing was finished within `relist`")
                except Exception as error:
                    self._complain(error)
                breaks = breaks + 1 if clock.now() - began_at < _LAST_RETRY else 1
                await clock.sleep(backoff(breaks, _FIRST_RETRY, _LAST_RETRY))

    async def _compare(self, sightings: Mapping[str, Sighting]) -> None:
        repo, new = self._repo, dict(sightings)
        async for batch in repo.batches(Query(Workspace, {"owner": repo.owner, "runtime": self._runtime})):
            if isinstance(batch, UnreadableRecord):
                log.warning("cannot compare with %s: %s", self._runtime, batch)
                continue
            for workspace in batch:
                if workspace.cause is Cause.UNREACHABLE:
                    # The engine is back, and its outage must not use up the workspace's attempts.
                    with suppress(NotFound):
                        await repo.update(workspace.id, lambda stored, _: stored.forgiven())
                if not drift.agrees(repo, workspace, new.pop(workspace.id, drift.GONE)):
                    self._changed(workspace.id)

        waiting = iter(new.items())
        while chunk := list(itertools.islice(waiting, BATCH)):
            async with anyio.create_task_group() as group:  # Side by side, so that they share commits.
                for id, sighting in chunk:
                    group.start_soon(self._register, id, sighting)
        if self._broken:
            log.warning("%s is being watched again", self._runtime)
        self._listed, self._broken = True, False

    async def _register(self, id: str, sighting: Sighting) -> None:
        with suppress(IdlenessError):
            if await drift.apply(self._repo, id, self._runtime, None, sighting):
                return
        self._changed(id)

    def _changed(self, id: str) -> None:
        if id not in self._changes:
            self._group.start_soon(self._reconcile, id)
        self._changes[id] = self._changes.get(id, 0) + 1

    async def _reconcile(self, id: str) -> None:
        """Until it agrees, with no event since. Waiting takes no room from the others."""
        for attempt in itertools.count(1):
            try:
                async with self._room:
                    events = self._changes[id]
                    agreed = await drift.reconcile(self._repo, id, self._runtime)
            except UnreadableRecord as error:
                log.warning("cannot reconcile %s: %s", id, error, extra={"workspace": id})
                break
            except Exception as error:
                if attempt == 1 and not self._broken:
                    log.warning("cannot reconcile %s yet: %s", id, error, extra={"workspace": id})
                agreed = False
            if not agreed:
                await self._repo.clock.sleep(backoff(attempt, _FIRST_RETRY, _LAST_RETRY))
            elif events == self._changes[id]:
                break
        del self._changes[id]

    def _complain(self, error: Exception) -> None:
        if (now := self._repo.clock.now()) >= self._quiet_until:
            self._broken, self._quiet_until = True, now + MINUTE
            message = "cannot watch %s, so its records stay as they are: %s"
            log.warning(message, self._runtime, error, exc_info=trace_of(error))
