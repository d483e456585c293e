"""Counting what a whole workspace uses as progress for its leases, where its runtime can measure that."""

from functools import partial

from idleness.controller.claims import unclaimed_call
from idleness.controller.repository import Repository, Transaction
from idleness.durations import Instant
from idleness.evidence.effort import Effort, Meter
from idleness.evidence.reports import fold_effort
from idleness.records.chores import Chore
from idleness.records.workspace import Workspace
from idleness.values import replace


async def measure(repo: Repository, id: str) -> None:
    """Take the measure that is due, and judge it against the last. A failure is no progress."""

    async def put_off(tx: Transaction) -> Workspace | None:
        workspace = await tx.need(Workspace, id)
        meter = workspace.runtime_facts.meter
        if meter is None or not tx.is_due(workspace, Chore.MEASURE):
            return None
        return tx.put(_with_meter(workspace, replace(meter, asked_at=tx.now)))

    def credit(total: Effort, workspace: Workspace, now: Instant) -> Workspace:
        last, policy = workspace.runtime_facts.meter, repo.policy_of(workspace)
        if last is None or not workspace.state.running:
            return workspace
        if last.total and total.since(last.total).is_progress(now - last.at):
            for name, session in workspace.metered_sessions.items():
                workspace = workspace.with_session(name, fold_effort(session, now, policy), now)
        return _with_meter(workspace, Meter(last.asked_at, now, total))

    workspace = await repo.change(id, put_off)
    if workspace and (take := repo.abilities(workspace.runtime).measure):
        ask = partial(take, unclaimed_call(workspace))
        total = await repo.clock.within(repo.policy_of(workspace).runtime_timeout, ask)
        await repo.update(id, partial(credit, total))


def _with_meter(workspace: Workspace, meter: Meter) -> Workspace:
    return replace(workspace, runtime_facts=replace(workspace.runtime_facts, meter=meter))
