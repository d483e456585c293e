"""Waking a workspace, and telling it that its waits have resolved."""

from collections.abc import Awaitable, Callable
from functools import partial

from idleness.controller.claims import Change, ClaimedRun, admit, settled, withdrawn
from idleness.controller.reader import open_waits
from idleness.controller.repository import Repository, Transaction
from idleness.decisions.depth import Depth
from idleness.errors import Cause, ClaimLost, Refused, StillAsleep
from idleness.ports import Abilities, Call, Runtime
from idleness.records.backoff import Backoff
from idleness.records.chores import Chore
from idleness.records.custody import Queued
from idleness.records.runs import Action, Category, Kind, Run, Status, Trigger
from idleness.records.runtime_facts import Ability
from idleness.records.states import DemandStep, State, Step
from idleness.records.waits import Wait
from idleness.records.workspace import Workspace
from idleness.values import replace


async def request_wake(repo: Repository, id: str) -> Workspace:
    """Valid in every state, and durable. It aborts a sleep in preparation, and cuts short a back-off."""

    async def decide(tx: Transaction) -> Workspace:
        workspace = await settled(tx, id)
        if workspace.ended_at is not None:
            raise Refused(f"the owner of workspace {id!r} has ended")
        return tx.put(await owe_wake(tx, workspace.wanted(tx.now), Trigger.REQUESTED))

    return await repo.change(id, decide)


async def owe_wake(tx: Transaction, workspace: Workspace, trigger: Trigger) -> Workspace:
    if workspace.custody.queued_for(Kind.SLEEP):
        workspace = await withdrawn(tx, workspace)
    workspace = tx.repo.equipped(workspace)
    if workspace.can(Ability.INSPECT):
        workspace = workspace.demanding(DemandStep.OWE_WAKE)
    workspace = replace(workspace, wake_backoff=workspace.wake_backoff.ending_at(None))
    if workspace.needs_wake and not workspace.custody.run_id:
        run = tx.put(tx.new_run(Kind.WAKE, trigger, workspace))
        workspace = replace(
            workspace, custody=workspace.custody.with_queued(Queued(run.id, Kind.WAKE, tx.now))
        )
    return workspace


async def wake(repo: Repository, id: str, runtime: Runtime) -> Run | None:
    """Make one attempt, if a wake is owed and due. A new claim gives it a newer token than any stop's.

    One that is recorded as awake stays so, and goes on accepting work, unless its runtime says otherwise.
    """

    async def decide(tx: Transaction) -> ClaimedRun | None:
        workspace = await settled(tx, id)
        if not tx.is_due(workspace, Chore.WAKE):
            return None
        if workspace.state is not State.AWAKE:
            workspace = tx.step(workspace, Step.WAKE)
        claimed = await admit(tx, workspace, Kind.WAKE, Trigger.DUE)
        first = Action.INSPECT if workspace.state is State.AWAKE else Action.WAKE
        claimed.run = tx.put(
            claimed.run.begin(
                first, tx.now, snapshot_id=None if workspace.frozen else workspace.sleep.snapshot_id
            )
        )
        return claimed

    claimed = await repo.change(id, decide)
    if claimed is None:
        return None

    async def act() -> None:
        if claimed.workspace.can(Ability.INSPECT):
            from idleness.controller.inventory.drift import check_before_wake  # Late, as in the scheduler.

            await check_before_wake(claimed)
        if claimed.workspace.state is State.WAKING:
            await claimed.ask(runtime.wake, claimed.workspace.sleep.snapshot)

    async def woken(tx: Transaction, workspace: Workspace) -> Workspace:
        if workspace.state is State.AWAKE:
            return replace(workspace.demanding(DemandStep.END_WAKE), wake_backoff=Backoff())
        # A provider counts the life from its own start, not from when the workspace was ready.
        started = replace(workspace, life=workspace.life.begun_by(claimed.run.admitted_at))
        return tx.step(started, Step.WOKEN)

    return await _attempt(claimed, act, woken)


async def deliver(repo: Repository, id: str, abilities: Abilities) -> Run | None:
    """Deliver the wake-ups of an awake workspace. Each is marked only afterwards, so at least once."""

    async def decide(tx: Transaction) -> tuple[ClaimedRun, list[Wait]] | None:
        workspace = await settled(tx, id)
        if (
            workspace.custody.claim
            or workspace.state is not State.AWAKE
            or workspace.wake_backoff.lasts(tx.now)
        ):
            return None
        waits = [wait for wait in await open_waits(repo.store, workspace) if wait.undelivered]
        return (await admit(tx, workspace, Kind.NOTIFY, Trigger.DUE), waits) if waits else None

    admitted = await repo.change(id, decide)
    if admitted is None:
        return None
    claimed, waits = admitted

    async def tell(wait: Wait, call: Call) -> None:
        if abilities.notify:  # Without it, being awake is all that the workspace can be told.
            await abilities.notify(call, wait)

    async def mark(wait: Wait, tx: Transaction, workspace: Workspace) -> Workspace:
        stored = await tx.get(Wait, wait.id)
        if stored and stored.undelivered:
            tx.put(replace(stored, released_at=tx.now))
        return replace(workspace.wanted(tx.now), wake_backoff=Backoff())

    async def tell_each() -> None:
        for wait in waits:
            await claimed.write(claimed.run.begin(Action.NOTIFY, repo.clock.now(), wait_id=wait.id))
            await claimed.ask(partial(tell, wait))
            await claimed.write(claimed.run.close(Status.COMMITTED, repo.clock.now()), partial(mark, wait))

    return await _attempt(claimed, tell_each)


async def _attempt(
    claimed: ClaimedRun, act: Callable[[], Awaitable[None]], done: Change | None = None
) -> Run:
    """A failure leaves what is owed still owed, and backs off. We never give up on one that is down."""
    repo = claimed.repo

    async def failed(error: Exception, tx: Transaction, workspace: Workspace) -> Workspace:
        if isinstance(error, StillAsleep) and workspace.state is State.WAKING:
            return _still_asleep(tx, workspace, error)
        outage_ended = workspace.cause is Cause.UNREACHABLE and Cause.of(error) is not Cause.UNREACHABLE
        if outage_ended and workspace.state is State.AWAKE:
            workspace = replace(workspace, wake_backoff=Backoff())  # An outage uses up no attempts.
        workspace = workspace.wake_failed(tx.now, error)
        # An owed wake holds off sleep, so an `inspect` that never works must not keep it owed for ever.
        hopeless = (
            workspace.wake_backoff.exhausted(claimed.policy) and workspace.cause is not Cause.UNREACHABLE
        )
        if workspace.state is State.AWAKE and (workspace.missing or hopeless):
            return workspace.demanding(DemandStep.END_WAKE)
        return workspace

    try:
        try:
            async with claimed.renewing():
                await act()
        except ClaimLost:
            raise
        except Exception as error:
            claimed.log(error)
            run = claimed.run.failed(Category.of(error), repo.clock.now(), Cause.of(error))
            if isinstance(error, StillAsleep) and claimed.workspace.state is State.WAKING:
                run = replace(run, depth=Depth.STOPPED)
            await claimed.write(run, partial(failed, error))
        else:
            await claimed.write(claimed.run.completed(repo.clock.now()), done)
    except ClaimLost:
        return await repo.need(Run, claimed.run.id)
    return claimed.run


def _still_asleep(tx: Transaction, workspace: Workspace, error: StillAsleep) -> Workspace:
    """It slept right through the attempt. No other is owed, so there is nothing to back off from."""
    slept_for = workspace.slept_for + max(0, tx.now - workspace.state_since)
    workspace = replace(workspace, totals=replace(workspace.totals, slept_for=slept_for))
    if workspace.missing:
        return tx.step(workspace, Step.NOT_FOUND)
    failures = workspace.wake_failed(tx.now, error).wake_backoff.ending_at(None)
    return tx.step(replace(workspace, wake_backoff=failures), Step.STILL_ASLEEP)
