"""Clearing up after proxies that were killed, and the periodic `gc` of the service and of proxies."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from idleness import IdlenessError, NotFound, Retention, SleepController, StoreError
from idleness.controller.pruning import Pruned
from idleness.durations import MINUTE
from idleness.records.runs import Trigger
from idleness_adapters.files.events import EventLog
from idleness_adapters.files.home import Home

log = logging.getLogger("idleness")


def proxy_owner(workspace: str) -> str:
    """Each proxy owns its one workspace, and no other."""
    return f"proxy:{workspace}"


async def retire_dead_proxies(controller: SleepController, home: Home) -> None:
    """A proxy that was killed could not say so. Its free lock does."""
    with suppress(OSError):
        for id, lock in home.dead_proxies():
            retired = False
            with suppress(StoreError):
                # Every PostgreSQL database shares one folder of locks, so the name may be another's.
                with suppress(NotFound):
                    if (await controller.workspaces.get(id)).owner == proxy_owner(id):
                        await controller.admin.retire(id, Trigger.KILLED)
                retired = True
            lock.release(remove=retired)


async def gc(
    controller: SleepController, home: Home, retention: Retention, *, dry_run: bool = False
) -> dict[str, Pruned]:
    pruned = await controller.gc(retention, dry_run=dry_run)
    if not dry_run:
        await retire_dead_proxies(controller, home)  # Last, so that a dry run foretells the same counts.
    return pruned


async def keep_house(controller: SleepController, home: Home, events: EventLog | None) -> None:
    """Until cancelled. The first pass comes early, because many proxies do not live for an hour."""
    clock = controller.clock
    await clock.sleep(min(MINUTE, controller.retention.gc_every))
    while True:
        retention = controller.retention
        with _logged("rotating the events"):
            rotated = await events.rotate(clock.now(), retention.max_age) if events else None
            if rotated and (rotated.malformed or rotated.dropped):
                log.warning(
                    "events: moved %d malformed lines; dropped %d", rotated.malformed, rotated.dropped
                )
        with _logged("gc"):
            await gc(controller, home, retention)
        await clock.sleep(retention.gc_every)


@contextmanager
def _logged(chore: str) -> Iterator[None]:
    """A chore that fails must end neither the other one nor the process that it runs in."""
    try:
        yield
    except Exception as error:
        expected = isinstance(error, IdlenessError | OSError)
        log.warning("%s failed: %s", chore, error, exc_info=not expected)
