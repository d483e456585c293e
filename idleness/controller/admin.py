"""What an operator can do to a workspace by hand."""

from collections.abc import Awaitable, Callable

from idleness.controller.claims import CLAIM_LASTS, dequeued, release_snapshot, settled, withdrawn
from idleness.controller.pauses import is_paused, set_paused
from idleness.controller.repository import Repository, Transaction
from idleness.controller.tasks import cancel_waits, unbind
from idleness.decisions.losing import Lost
from idleness.decisions.verdict import Verdict
from idleness.errors import Refused
from idleness.records.queries import Query, Snapshot, Total
from idleness.records.retention import Retention
from idleness.records.runs import Action, Category, Kind, Run, Trigger
from idleness.records.states import DemandStep, State, Step
from idleness.records.workspace import Workspace
from idleness.values import replace

SLEPT_BY_DELETED = "slept_by_deleted"
"""The `Total` that keeps the fleet's time asleep from falling."""


class Admin:
    """`controller.admin`."""

    def __init__(self, repo: Repository, retention: Retention) -> None:
        self._repo, self.retention = repo, retention

    async def record_stop(
        self, id: str, snapshot: str | None = None, *, trigger: Trigger = Trigger.REQUESTED
    ) -> Run:
        """Something else has stopped the workspace.

        A wake will be given `snapshot`. It is never given our last one, which lacks the work done since.
        """

        async def decide(tx: Transaction) -> Run:
            workspace, run = await stopped_outside(tx, await _unclaimed(tx, id), trigger, snapshot)
            tx.put(workspace)
            return run

        return await self._repo.change(id, decide)

    async def record_start(self, id: str) -> Run:
        """Something else has started the workspace. A full idle interval starts now."""

        async def decide(tx: Transaction) -> Run:
            workspace = await _unclaimed(tx, id)
            tx.put(tx.step(workspace, Step.STARTED_OUTSIDE))
            return recorded(tx, Kind.OUTSIDE_START, workspace)

        return await self._repo.change(id, decide)

    async def may_close_sessions(self, workspace: Workspace) -> bool:
        policy, now = self._repo.policy_of(workspace), self._repo.clock.now()
        # Nobody knows whose work a hold is for.
        held = any(lease.is_live(now, policy) for lease in workspace.own.leases.values())
        return not (held or policy.observe or workspace.state is not State.AWAKE or await self.paused())

    async def sleep_session(self, id: str, close: Callable[[], Awaitable[Verdict | None]]) -> Run | None:
        """Let one of its sessions be closed, unless something forbids that, and leave a receipt.

        `close` gives the verdict on which it acted, or None if it thought better of it.
        """
        workspace, began_at = await self._repo.need(Workspace, id), self._repo.clock.now()
        if not await self.may_close_sessions(workspace):
            return None
        if not (verdict := await close()):
            return None

        async def decide(tx: Transaction) -> Run:
            run = replace(
                tx.new_run(Kind.SESSION_SLEEP, Trigger.DUE, workspace),
                created_at=began_at,
                reason=verdict.reason.value,
            )
            run = run.admitted(began_at).begin(Action.CLOSE_SESSION, began_at)
            return tx.put(run.resting_on(verdict, workspace.evidence_version).completed(tx.now))

        return await self._repo.change(id, decide)

    async def retry(self, id: str) -> Run:
        """Clear the workspace's flag, its failures and its back-off."""

        async def decide(tx: Transaction) -> Run:
            workspace = (await settled(tx, id)).forgiven()
            cleared = replace(
                workspace,
                schedule=replace(workspace.schedule, blocked_since=None),
                reminders=workspace.reminders.with_deferral(None),
                runtime_facts=replace(workspace.runtime_facts, reporting_asleep=False),
            )
            tx.put(cleared.doubted(tx.now))
            return recorded(tx, Kind.RETRY, workspace)

        return await self._repo.change(id, decide)

    async def retire(self, id: str, trigger: Trigger = Trigger.EXIT) -> None:
        """Its owner is gone for good: end its runs, and let `gc` delete it in time.

        If anything has ended with it, that leaves a run.
        """

        async def decide(tx: Transaction) -> None:
            workspace = await tx.get(Workspace, id)
            if workspace and workspace.ended_at is None:
                workspace = await withdrawn(tx, await settled(tx, id, owner_is_dead=True))
                # Nobody knows when it was killed, but it lived when it last wrote.
                at = workspace.schedule.written_at if trigger is Trigger.KILLED else None
                tx.absent_since = at if workspace.state.running else None  # One that sleeps writes nothing.
                if lost := workspace.lost_by_a_stop(at or tx.now, self._repo.policy_of(workspace)):
                    run = recorded(tx, Kind.OUTSIDE_STOP, workspace, trigger, lost)
                    workspace = replace(workspace, totals=workspace.totals.counting(run))
                stopped = tx.step(workspace, Step.STOPPED_OUTSIDE).demanding(DemandStep.END_WAKE)
                # Most proxies end asleep, and no wake will come to add that last sleep up.
                totals = replace(stopped.totals, slept_for=stopped.slept_by(tx.now))
                totals = totals.observed_wake(tx.now, prompted=True)
                tx.put(replace(stopped, ended_at=tx.now, state_since=tx.now, totals=totals))

        await self._repo.change(id, decide)

    async def delete(self, id: str) -> int:
        """Forget the workspace, cancel its task, and archive its newest runs. Return how many those are.

        This stops nothing. It is refused, with nothing changed, while a run is queued or live.
        """
        async with self._repo.turn(f"/{SLEPT_BY_DELETED}"):
            return await self._repo.change(id, lambda tx: delete(tx, id, self.retention))

    async def pause(self, paused: bool = True) -> None:
        """Stop all scheduled sleeps, on every replica. Wakes and requested sleeps go on.

        A controller whose `owner` is empty pauses every owner in the store.
        """
        await self._repo.change("pause", lambda tx: set_paused(tx, paused))

    async def paused(self, owner: str | None = None) -> bool:
        return await is_paused(self._repo, owner)


async def delete(tx: Transaction, id: str, retention: Retention) -> int:
    """Admitting a run writes the workspace, so a run that slips in after these reads fails the commit."""
    workspace = await settled(tx, id)
    if workspace.custody.queued and tx.now - workspace.custody.queued.since >= CLAIM_LASTS:
        workspace = await dequeued(tx, workspace, lambda run: run.failed(Category.OWNER_LOST, tx.now))
    if run_id := workspace.custody.run_id:
        raise Refused(f"run {run_id} of workspace {id!r} has not finished")

    await cancel_waits(tx, workspace, list(workspace.sessions))
    tx.delete(workspace)
    if slept := workspace.slept_by(tx.now) if workspace.ended_at is None else workspace.slept_for:
        total = await tx.get_if_readable(Total, SLEPT_BY_DELETED) or Total(SLEPT_BY_DELETED)
        tx.overwrite(total.plus(slept))
    for task_id in dict.fromkeys(filter(None, (session.task_id for session in workspace.sessions.values()))):
        await unbind(tx, task_id, id, cancel=True)
    if workspace.sleep.snapshot_id and (snapshot := await tx.get(Snapshot, workspace.sleep.snapshot_id)):
        tx.put(replace(snapshot, archived_at=tx.now))

    stored = await tx.repo.store.find(Query(Run, {"workspace_id": id, "archived": 0}, "at"))
    runs = [run if run.finished else await tx.need(Run, run.id) for run in stored]
    kept, dropped = retention.archive(runs)
    for run in kept:
        tx.put(replace(run, archived_at=tx.now, workspace_name=workspace.registration.name or workspace.id))
    for run in dropped:
        tx.delete(run)
    return len(kept)


async def _unclaimed(tx: Transaction, id: str) -> Workspace:
    workspace = await settled(tx, id)
    if workspace.custody.claim:
        raise Refused(f"run {workspace.custody.claim.run_id} of workspace {id!r} has not finished")
    return await withdrawn(tx, workspace)


async def stopped_outside(
    tx: Transaction,
    workspace: Workspace,
    trigger: Trigger,
    snapshot: str | None = None,
    step: Step = Step.STOPPED_OUTSIDE,
) -> tuple[Workspace, Run]:
    lost = (
        workspace.lost_by_a_stop(tx.now, tx.repo.policy_of(workspace)) if step is Step.STOPPED_OUTSIDE else ()
    )
    run = recorded(tx, Kind.OUTSIDE_STOP, workspace, trigger, lost)
    sleep = workspace.sleep
    superseded = (
        workspace.state.running or workspace.frozen if snapshot is None else snapshot != sleep.snapshot
    )
    if superseded:
        await release_snapshot(tx, sleep.snapshot_id)
        workspace = replace(workspace, sleep=replace(sleep, snapshot_id=None, snapshot=snapshot))
    return tx.step(replace(workspace, totals=workspace.totals.counting(run)), step), run


def recorded(
    tx: Transaction,
    kind: Kind,
    workspace: Workspace,
    trigger: Trigger = Trigger.REQUESTED,
    lost: tuple[Lost, ...] = (),
) -> Run:
    """The run that stands for a change to the record alone."""
    run = replace(tx.new_run(kind, trigger, workspace), lost=lost).admitted(tx.now)
    return tx.put(run.begin(Action.RECORD, tx.now).completed(tx.now))
