"""Our own sleep routine: the gates, and between them a runtime's snapshot, verify, and stop or freeze."""

from collections.abc import Awaitable, Callable

from idleness.controller.claims import ClaimedRun, admit, settled, withdrawn
from idleness.controller.reader import Reader
from idleness.controller.repository import Repository, Transaction
from idleness.controller.sleep.gates import Gates, gated
from idleness.durations import MINUTE, SECOND
from idleness.errors import Busy, Cause, ClaimLost, Degraded, Fenced, RuntimeFailure
from idleness.ports import Abilities, Call, Runtime, Saved
from idleness.records.backoff import Backoff, asked_delay, backoff
from idleness.records.chores import Chore
from idleness.records.custody import Queued
from idleness.records.queries import Query
from idleness.records.runs import Kind, Refusal, Run, SleepRefused, Trigger
from idleness.records.states import State, Step
from idleness.records.workspace import Workspace
from idleness.values import replace

STOP_ATTEMPTS = 4
MAX_REFERENCE = 2048


def _may_sleep(repo: Repository, workspace: Workspace, trigger: Trigger) -> None:
    if workspace.custody.claim:
        raise SleepRefused(Refusal.RUN_IN_PROGRESS)
    if workspace.state is not State.AWAKE or workspace.ended_at is not None:
        raise SleepRefused(Refusal.NOT_AWAKE)
    if workspace.missing:
        raise SleepRefused(Refusal.MISSING)
    if workspace.wake_owed and trigger is not Trigger.MAX_AWAKE:
        raise SleepRefused(Refusal.WAKE_OWED)
    if repo.policy_of(workspace).observe:
        raise SleepRefused(Refusal.OBSERVING)


async def request_sleep(repo: Repository, id: str, trigger: Trigger) -> Run:
    """Queue a sleep for the workspace's owner to carry out."""

    async def decide(tx: Transaction) -> Run:
        workspace = await settled(tx, id)
        _may_sleep(repo, workspace, trigger)
        if queued := workspace.custody.queued:
            return await tx.need(Run, queued.run_id)
        run = tx.put(tx.new_run(Kind.SLEEP, trigger, workspace))
        tx.put(replace(workspace, custody=workspace.custody.with_queued(Queued(run.id, Kind.SLEEP, tx.now))))
        return run

    return await repo.change(id, decide)


async def admit_sleep(repo: Repository, id: str, trigger: Trigger) -> ClaimedRun:
    """Claim the workspace and record the run, before any call to a runtime."""

    async def decide(tx: Transaction) -> ClaimedRun:
        workspace = await settled(tx, id)
        _may_sleep(repo, workspace, trigger)
        policy = repo.policy_of(workspace)
        if trigger is Trigger.MAX_AWAKE:
            workspace = await _outlived(tx, workspace)
        backing_off = workspace.sleep_backoff.lasts(tx.now) or workspace.sleep_backoff.exhausted(policy)
        if trigger is Trigger.DUE and backing_off and not workspace.custody.queued:
            raise SleepRefused(Refusal.NOT_DUE)
        preparing = tx.step(workspace, Step.PREPARE).deferred(None)
        return await admit(tx, preparing, Kind.SLEEP, trigger)

    return await repo.change(id, decide)


async def _outlived(tx: Transaction, workspace: Workspace) -> Workspace:
    """The sleep for `max_awake` gets attempts of its own, and takes the place of any that was requested."""
    if not tx.is_due(workspace, Chore.FORCED_SLEEP):
        raise SleepRefused(Refusal.NOT_DUE)
    if not workspace.life.outlived:
        workspace = replace(workspace, life=replace(workspace.life, outlived=True), sleep_backoff=Backoff())
    return await withdrawn(tx, workspace)


async def admit_takeover(repo: Repository, id: str) -> ClaimedRun | None:
    """Claim a workspace that a dead run left in `stopping`."""

    async def decide(tx: Transaction) -> ClaimedRun | None:
        workspace = await settled(tx, id)
        if not tx.is_due(workspace, Chore.TAKEOVER):
            return None
        last = Query(Run, {"workspace_id": id, "archived": 0}, "at", descending=True, limit=8)
        sleeps = [run.id for run in await repo.listing(last) if run.kind is Kind.SLEEP]
        claimed = await admit(tx, workspace, Kind.SLEEP, Trigger.TAKEOVER)
        claimed.run = tx.put(replace(claimed.run, continues=next(iter(sleeps), None)))
        return claimed

    return await repo.change(id, decide)


async def sleep(claimed: ClaimedRun, reader: Reader, runtime: Runtime) -> Run:
    """Carry out an admitted sleep. The run says how it went."""
    abilities = Abilities.of(runtime)
    try:
        async with gated(claimed, reader, abilities.flush) as gates:
            if claimed.run.trigger is Trigger.TAKEOVER:
                await gates.reread()
            else:
                await gates.before_sleep()
                snapshot = None if gates.freezes else await _snapshot(claimed, runtime)
                await gates.after_snapshot(snapshot)
                if snapshot:
                    await _verify(claimed, runtime, snapshot)
                await gates.at_stop()
            await gates.seal()
            await _stop(claimed, abilities.freeze if gates.freezes else runtime.stop, gates)
    except ClaimLost:
        return await claimed.repo.need(Run, claimed.run.id)
    except Exception:
        if not claimed.run.finished:
            raise
    return claimed.run


async def _snapshot(claimed: ClaimedRun, runtime: Runtime) -> Saved:
    answer = await claimed.ask(runtime.snapshot)
    saved = Saved(answer) if isinstance(answer, str) else answer
    if not (isinstance(saved, Saved) and 0 < len(saved.reference) <= MAX_REFERENCE):
        raise RuntimeFailure(f"snapshot must return a reference of 1 to {MAX_REFERENCE} characters")
    return saved


async def _verify(claimed: ClaimedRun, runtime: Runtime, snapshot: Saved) -> None:
    try:
        await claimed.ask(runtime.verify, snapshot.reference)
        if folder := claimed.workspace.runtime_facts.not_kept:
            raise Degraded(f"a stop would lose {folder}", cause=Cause.FOLDER_NOT_KEPT)
    except Degraded as error:
        if not claimed.policy.allow_degraded:
            raise
        claimed.log(error)


async def _stop(claimed: ClaimedRun, end: Callable[[Call], Awaitable[object]] | None, gates: Gates) -> None:
    """An unclear attempt is retried forward: it may have half stopped the workspace."""
    if end is None:
        raise RuntimeFailure("its runtime no longer has `freeze`")
    for attempt in range(1, STOP_ATTEMPTS + 1):
        try:
            await claimed.ask(end, claimed.workspace.sleep.snapshot)
            return
        except (Busy, Fenced):
            raise
        except Exception as error:
            if attempt == STOP_ATTEMPTS:
                raise
            await gates.stop_was_unclear(error)
            delay = backoff(attempt, SECOND, MINUTE, asked_delay(error))
            await (claimed.repo.clock.sleep(delay) if gates.inevitable else _wait_unless_owed(claimed, delay))
            await gates.reread()


async def _wait_unless_owed(claimed: ClaimedRun, duration: int) -> None:
    """Somebody who needs the workspace must not have to sit out our back-off."""
    repo = claimed.repo
    with repo.clock.move_on_after(duration):
        while not (await repo.need(Workspace, claimed.workspace.id)).wake_owed:
            await repo.clock.sleep(SECOND)
