"""Counting what a whole workspace uses as progress for its leases, where its runtime can measure that."""

from functools import partial
from typing import Any

from idleness.controller.claims import unclaimed_call
from idleness.controller.repository import Repository, Transaction
from idleness.durations import Instant
from idleness.evidence.effort import Effort, Meter
from idleness.evidence.reports import fold_effort
from idleness.records.due import measure_at
from idleness.records.workspace import Workspace
from idleness.values import replace


async def measure(repo: Repository, id: str) -> None:
    """Take the measure that is due, and judge it against the last. A failure is no progress."""

    async def put_off(tx: Transaction) -> Workspace | None:
        workspace = await tx.need(Workspace, id)
        due = measure_at(workspace, tx.now, repo.policy_of(workspace))
        if workspace.meter is None or due is None or tx.now < due:
            return None
        return tx.put(replace(workspace, meter=replace(workspace.meter, asked_at=tx.now)))

    def credit(total: Effort, workspace: Workspace, now: Instant) -> Workspace:
        last, policy = workspace.meter, repo.policy_of(workspace)
        if last is None or not workspace.state.running:
            return workspace
        if last.total and total.since(last.total).is_progress(now - last.at):
            for name, session in workspace.sessions.items():
                workspace = workspace.with_session(name, fold_effort(session, now, policy), now)
        return replace(workspace, meter=Meter(last.asked_at, now, total))

    if workspace := await repo.change(id, put_off):
        runtime: Any = repo.runtimes[workspace.runtime]
        ask = partial(runtime.measure, unclaimed_call(workspace))
        total = await repo.clock.within(repo.policy_of(workspace).runtime_timeout, ask)
        await repo.update(id, partial(credit, total))
