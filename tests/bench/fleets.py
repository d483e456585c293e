"""Large fleets, written straight to a store."""

import hashlib
from dataclasses import replace

from idleness import Policy, Report, Runtime, Session, Workspace
from idleness.durations import HOUR
from idleness.evidence.reports import fold_report
from idleness.records.due import scheduled
from idleness.records.registration import WorkspaceRegistration
from idleness_adapters.stores import open_store

POLICY = Policy(idle_after="2h")
TOKEN = "idw_" + "0" * 40
TOKEN_HASH = f"salt:{hashlib.sha256(TOKEN.encode()).hexdigest()}"
_REGISTRATION = WorkspaceRegistration(token_hash=TOKEN_HASH)


def name(number):
    return f"workspace-{number:06}"


def idle_workspace(number, runtime, due, now):
    """It has had one turn, which ended `idle_after` before it is `due`."""
    ended, session = due - POLICY.idle_after, Session()
    for activity in "prompting", "idle":
        session = fold_report(session, Report(activity=activity, promptStartedAt=ended), ended, POLICY)
    workspace = Workspace(
        name(number), "service", runtime, ended, ended, sessions={"s": session}, registration=_REGISTRATION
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
