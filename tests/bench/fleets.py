"""Large fleets, written straight to a store."""

import asyncio
import hashlib
import sys
from dataclasses import replace

from idleness import Policy, Report, Runtime, Session, Workspace
from idleness.durations import HOUR
from idleness.evidence.reports import fold_report
from idleness_adapters.stores import open_store

try:
    from idleness.records.due import scheduled
except ModuleNotFoundError:  # The last release is running this.
    from idleness.controller.schedule import scheduled

POLICY = Policy(idle_after="2h")
TOKEN = "idw_" + "0" * 40


def name(number):
    return f"workspace-{number:06}"


def idle_workspace(number, runtime, due, now):
    """It has had one turn, which ended `idle_after` before it is `due`."""
    ended, session = due - POLICY.idle_after, Session()
    for activity in "prompting", "idle":
        session = fold_report(session, Report(activity=activity, promptStartedAt=ended), ended, POLICY)
    token_hash = f"salt:{hashlib.sha256(TOKEN.encode()).hexdigest()}"
    workspace = Workspace(
        name(number), "service", runtime, ended, ended, token_hash=token_hash, sessions={"s": session}
    )
    return scheduled(workspace, now, POLICY)


async def fill(db, size):
    """From an hour on, 100 fall due each second."""
    async with open_store(db) as store:
        now = store.clock.now()
        for first in range(0, size, 1000):
            await store.commit(
                [idle_workspace(n, "none", now + HOUR + 10 * n, now) for n in range(first, first + 1000)]
            )


async def fall_due(store, times):
    """Make idle workspaces of these numbers, which are due at these times."""
    now, changed = store.clock.now(), []
    for number, due in times.items():
        stored = await store.get(Workspace, name(number))
        changed.append(replace(idle_workspace(number, "none", due, now), version=stored.version))
    await store.commit(changed)


class NoOp(Runtime):
    def __init__(self, clock):
        self.clock, self.stopped_at = clock, {}

    async def snapshot(self, call):
        return call.run

    async def verify(self, call):
        pass

    async def stop(self, call):
        self.stopped_at[call.workspace] = self.clock.now()

    async def wake(self, call):
        pass


if __name__ == "__main__":  # So that a release can write a fleet in its own form.
    asyncio.run(fill(sys.argv[1], int(sys.argv[2])))
