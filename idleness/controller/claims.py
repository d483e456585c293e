"""Claims: one run at a time acts on a workspace, and a run that has lost its claim records nothing."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import anyio

from idleness.controller.repository import Known, Repository, Transaction, log, trace_of
from idleness.durations import SECOND, Duration, Instant
from idleness.errors import ClaimLost, IdlenessError, StoreError
from idleness.policy import Policy
from idleness.ports import Call
from idleness.records.custody import Claim
from idleness.records.queries import Snapshot
from idleness.records.runs import Category, Kind, Refusal, Run, Trigger
from idleness.records.states import State, Step
from idleness.records.workspace import Workspace
from idleness.values import replace

T = TypeVar("T")
Change = Callable[[Transaction, Workspace], Awaitable[Workspace]]

CLAIM_LASTS = 30 * SECOND
_RENEW_EVERY = CLAIM_LASTS // 3
_HANDOVER_LIMIT = 2 * SECOND
_PROMPTLY = 5 * SECOND


def unanswered_since(workspace: Workspace, now: Instant) -> Instant | None:
    """When its owner should have renewed the claim or admitted the queued run, if that is a while ago."""
    claim, queued = workspace.custody.claim, workspace.custody.queued
    due = claim.expires_at - CLAIM_LASTS + _RENEW_EVERY if claim else queued.since if queued else now
    return due if now - due >= _PROMPTLY else None


def overdue_for(workspace: Workspace, now: Instant) -> Duration:
    """How long its owner has left it unattended. Under a claim it is at work, or another is about to be."""
    if claim := workspace.custody.claim:
        return now - claim.expires_at
    return now - max(workspace.tend_at or now, workspace.schedule.written_at or 0)


async def settled(tx: Transaction, id: str, *, owner_is_dead: bool = False) -> Workspace:
    """The workspace, once any run whose claim has expired has been ended on its owner's behalf.

    Before `stopping` that run has changed nothing, and is abandoned. After it, the state stays as it is,
    for the next run to carry forward.
    """
    workspace = await tx.need(Workspace, id)
    claim = workspace.custody.claim
    if claim is None or (tx.now < claim.expires_at and not owner_is_dead):
        return workspace
    if run := await tx.get_if_readable(Run, claim.run_id):
        tx.put(run.failed(Category.OWNER_LOST, tx.now))
    workspace = _unclaimed(workspace)
    if workspace.state is State.PREPARING:
        await release_snapshot(tx, claim.run_id)
        workspace = tx.step(workspace, Step.ABORT).sleep_failed(tx.now).doubted(tx.now)
    return tx.put(workspace)


async def dequeued(tx: Transaction, workspace: Workspace, end: Callable[[Run], Run]) -> Workspace:
    """End the run that is waiting to be admitted, if there is one."""
    queued = workspace.custody.queued
    if queued and (run := await tx.get_if_readable(Run, queued.run_id)):
        tx.put(end(run))
    return replace(workspace, custody=workspace.custody.with_queued(None))


async def withdrawn(tx: Transaction, workspace: Workspace) -> Workspace:
    return await dequeued(tx, workspace, lambda run: run.aborted(Refusal.WITHDRAWN, tx.now))


async def release_snapshot(tx: Transaction, id: str | None) -> None:
    """No wake will use this snapshot, so `gc` may discard it in time."""
    if id and (snapshot := await tx.get_if_readable(Snapshot, id)):
        tx.put(replace(snapshot, released_at=tx.now))


async def admit(tx: Transaction, workspace: Workspace, kind: Kind, trigger: Trigger) -> "ClaimedRun":
    """Claim a workspace that nobody holds, for its queued run or else a new one."""
    run, custody = None, workspace.custody
    if queued := custody.queued_for(kind):
        run, custody = await tx.get_if_readable(Run, queued.run_id), custody.with_queued(None)
    run = replace(
        run or tx.new_run(kind, trigger, workspace), policy_digest=tx.repo.policy_of(workspace).digest
    )
    custody = custody.granted(Claim(run.id, tx.now + CLAIM_LASTS), workspace.version)
    run = tx.put(run.admitted(tx.now, custody.fence))
    return ClaimedRun(tx.repo, run, tx.put(replace(tx.repo.equipped(workspace), custody=custody)))


def _unclaimed(workspace: Workspace) -> Workspace:
    return replace(workspace, custody=workspace.custody.with_claim(None))


def unclaimed_call(workspace: Workspace) -> Call:
    """For the steps that change nothing, and so belong to no run."""
    return Call(workspace.id, "", workspace.custody.fence, None, workspace.registration.labels)


class ClaimedRun:
    """A run that holds its workspace's claim."""

    def __init__(self, repo: Repository, run: Run, workspace: Workspace) -> None:
        self.repo, self.run, self.workspace = repo, run, workspace
        self.known: Known = {(Run, run.id): replace(run, version=run.version + 1)}
        """Nobody else writes its run or its snapshot, and seldom its workspace, so it need not read them."""

    @property
    def policy(self) -> Policy:
        return self.repo.policy_of(self.workspace)

    def call(self, snapshot: str | None = None) -> Call:
        workspace, fence = self.workspace, self.run.fence or 0
        snapshot = None if workspace.frozen else snapshot  # Its last one lacks the work done since.
        return Call(
            workspace.id,
            self.run.id,
            fence,
            snapshot,
            workspace.registration.labels,
            workspace.sleep.stop_sent_at,
            workspace.frozen,
        )

    async def ask(self, action: Callable[[Call], Awaitable[T]], snapshot: str | None = None) -> T:
        """Call the runtime, within the time limit."""
        return await self.repo.clock.within(self.policy.runtime_timeout, lambda: action(self.call(snapshot)))

    async def write(self, run: Run, change: Change | None = None) -> None:
        """Record `run` and make `change`, if the claim is still ours. A finished run gives it up."""

        async def decide(tx: Transaction) -> Workspace:
            workspace = await self._still_ours(tx, CLAIM_LASTS)
            if change:
                workspace = await change(tx, workspace)
            await tx.get_if_readable(Run, run.id)
            tx.overwrite(run)
            return tx.put(_unclaimed(workspace) if run.finished else workspace)

        self.workspace = await self.repo.change(self.workspace.id, decide, self.known)
        self.run = run

    def log(self, error: Exception) -> None:
        """The detail that receipts must not hold."""
        details = {"run": self.run.id, "workspace": self.workspace.id}
        message = "%s of %s failed in run %s: %s"
        subject = self.run.kind, self.workspace.id, self.run.id
        log.warning(message, *subject, error, exc_info=trace_of(error), extra=details)

    @asynccontextmanager
    async def renewing(self) -> AsyncIterator[None]:
        """Keep the claim for as long as the block runs. Losing it cancels the block."""
        error: Exception | None = ClaimLost(f"run {self.run.id} lost its claim")
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self._renew, group.cancel_scope)
                try:
                    yield
                    error = None
                except Exception as raised:
                    error = raised  # Raised below, so that the caller does not get an exception group.
                group.cancel_scope.cancel()
        except anyio.get_cancelled_exc_class():
            await self._hand_over()
            raise
        if error:
            raise error

    async def _renew(self, scope: anyio.CancelScope) -> None:
        with suppress(ClaimLost):
            while True:
                await self.repo.clock.sleep(_RENEW_EVERY)
                with suppress(StoreError):
                    await self._extend(CLAIM_LASTS)
        scope.cancel()

    async def _hand_over(self) -> None:
        """We are shutting down: let the claim expire now, so that the next owner need not wait for it."""
        with anyio.CancelScope(shield=True), self.repo.clock.move_on_after(_HANDOVER_LIMIT):  # noqa: SIM117
            with suppress(IdlenessError):
                await self._extend(0)

    async def _extend(self, duration: Duration) -> None:
        async def decide(tx: Transaction) -> None:
            tx.put(await self._still_ours(tx, duration))

        await self.repo.change(self.workspace.id, decide, self.known)

    async def _still_ours(self, tx: Transaction, duration: Duration) -> Workspace:
        workspace = await tx.get(Workspace, self.workspace.id)
        claim = workspace.custody.claim if workspace else None
        if workspace is None or claim is None or claim.run_id != self.run.id:
            raise ClaimLost(f"run {self.run.id} lost its claim")
        return replace(workspace, custody=workspace.custody.with_claim(Claim(self.run.id, tx.now + duration)))
