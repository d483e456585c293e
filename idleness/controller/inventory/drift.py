"""Correcting a record from what its runtime really sees.

    The runtime says   The record says   So
    it has it          nothing           register it, if the runtime is an inventory
    running            asleep            record a start
    stopped            awake or frozen   record a stop
    frozen             awake             record a stop, at that depth
    gone               anything          flag it as missing
    nothing            anything          change nothing

The record is read before the runtime is asked, and the correction is made only if it is still that version,
and no run is live or queued. So an answer that is out of date cannot undo a sleep or a wake.
"""

from functools import partial

from idleness.controller.admin import recorded, stopped_outside
from idleness.controller.claims import ClaimedRun, unclaimed_call
from idleness.controller.repository import Repository, Transaction, log
from idleness.durations import SECOND, Instant
from idleness.errors import Cause, RuntimeFailure, StillAsleep
from idleness.ports import Abilities, Call, Presence, Sighting
from idleness.records.chores import Chore
from idleness.records.runs import Action, Kind, Status, Trigger
from idleness.records.runtime_facts import Seen
from idleness.records.states import DemandStep, State, Step, WorkspaceStage
from idleness.records.workspace import Workspace
from idleness.values import replace

GONE = Sighting(Presence.GONE)
_UP = (Presence.RUNNING, Presence.STARTING)
_LOOKS = 4
_GLANCE = 5 * SECOND
"""An `inspect` that fails, or takes longer, does not hold up the wake of one that is known to be down."""


class _Outdated(Exception):
    """The workspace has reported since its runtime said that it was down. It may have been started."""


async def sight(abilities: Abilities, call: Call) -> Sighting:
    if abilities.inspect is None:
        raise RuntimeFailure("its runtime has no `inspect`")
    answer = await abilities.inspect(call)
    return answer if isinstance(answer, Sighting) else Sighting(Presence(answer))


async def is_ready(repo: Repository, workspace: Workspace) -> bool | None:
    """If it turns out to be down, its record is put in doubt, and so corrected."""
    abilities = repo.abilities(workspace.runtime)
    if abilities.inspect is None or workspace.missing:
        return None
    try:
        sighting = await repo.clock.within(_GLANCE, partial(sight, abilities, unclaimed_call(workspace)))
    except Exception as error:
        log.warning("cannot tell whether %s is ready: %s", workspace.id, error)
        return None
    if sighting.presence not in _UP:
        await repo.update(workspace.id, Workspace.doubted)
    return sighting.presence is Presence.RUNNING and sighting.healthy


def outside_step(workspace: Workspace, sighting: Sighting) -> Step | None:
    """What somebody else must have done. A workspace that is stopping or waking is left to its runs."""
    if sighting.presence is Presence.GONE:
        return None
    if workspace.state is State.ASLEEP:
        if workspace.frozen and sighting.presence is Presence.STOPPED:
            return Step.STOPPED_OUTSIDE
        # If a wake is owed, it will find it running. `noted` owes one while a stop may still land.
        by_wake = workspace.wake_owed or workspace.sleep.stop_sent_at is not None
        return Step.STARTED_OUTSIDE if sighting.presence in _UP and not by_wake else None
    if workspace.state is not State.AWAKE:
        return None
    if sighting.presence not in _UP:
        return Step.FROZEN_OUTSIDE if sighting.presence is Presence.FROZEN else Step.STOPPED_OUTSIDE
    seen = workspace.runtime_facts.seen
    known = seen and seen.instance
    restarted = known and sighting.instance and known != sighting.instance
    return Step.STARTED_OUTSIDE if restarted or workspace.missing else None


def noted(workspace: Workspace, sighting: Sighting, now: Instant) -> Workspace:
    """The record with all that the sighting says, other than a start or a stop."""
    facts, registration = replace(workspace.runtime_facts, inspect_at=None), workspace.registration
    before = facts.seen or Seen()
    if sighting.presence is Presence.GONE:
        seen = replace(before, missing_since=before.missing_since or now)
        return replace(workspace, runtime_facts=replace(facts, seen=seen))

    if facts.seen is None or workspace.missing:
        workspace = replace(workspace, custody=workspace.custody.above(sighting.fence))
    if workspace.missing or (before.hazard and not sighting.hazard):
        workspace = workspace.forgiven()
    up = sighting.presence in _UP
    if up and workspace.state is State.ASLEEP and workspace.sleep.stop_sent_at is not None:
        workspace = workspace.demanding(DemandStep.OWE_WAKE)

    given = {name: value for name, value in registration.policy.items() if name not in before.policy}
    if (policy := {**given, **sighting.policy}) != registration.policy or sighting.group != before.group:
        workspace = workspace.disturbed()
    labels = sighting.labels if before.discovered else registration.labels
    instance = (sighting.instance or before.instance) if up and workspace.state.running else None
    seen = Seen(
        before.discovered,
        None,
        instance,
        sighting.hazard,
        sighting.policy,
        sighting.bad_labels,
        sighting.group,
    )
    return replace(
        workspace,
        registration=replace(registration, policy=policy, labels=labels),
        runtime_facts=replace(facts, seen=seen),
    )


def agrees(repo: Repository, workspace: Workspace, sighting: Sighting) -> bool:
    after = noted(repo.equipped(workspace), sighting, repo.clock.now())
    return after == workspace and outside_step(workspace, sighting) is None


async def corrected(tx: Transaction, workspace: Workspace, sighting: Sighting) -> Workspace:
    step, owed = outside_step(workspace, sighting), workspace.wake_owed
    if step is Step.STARTED_OUTSIDE:
        started = tx.step(workspace, step)
        workspace = started.demanding(DemandStep.OWE_WAKE) if owed else started
        recorded(tx, Kind.OUTSIDE_START, workspace, Trigger.DRIFT)
    elif step:
        workspace, _ = await stopped_outside(tx, workspace.forgiven(), Trigger.DRIFT, step=step)
    return noted(tx.repo.equipped(workspace), sighting, tx.now)


def discovered(repo: Repository, id: str, runtime: str, sighting: Sighting) -> Workspace:
    """As if it had been registered in its real state. A full idle interval starts now."""
    now, stage = (
        repo.clock.now(),
        WorkspaceStage.AWAKE if sighting.presence in _UP else WorkspaceStage.STOPPED,
    )
    new = noted(repo.equipped(Workspace(id, repo.owner, runtime, now, now, stage)), sighting, now)
    seen = replace(new.runtime_facts.seen or Seen(), discovered=True)
    return replace(
        new,
        registration=replace(new.registration, labels=sighting.labels),
        runtime_facts=replace(new.runtime_facts, seen=seen),
    ).disturbed(now)


async def apply(repo: Repository, id: str, runtime: str, read: Workspace | None, sighting: Sighting) -> bool:
    """Register or correct the workspace, unless its record has changed since it was `read`. Say which."""

    async def decide(tx: Transaction) -> Workspace | None:
        stored = await tx.get(Workspace, id)
        if (stored and stored.version) != (read and read.version):
            return None
        return tx.put(
            await corrected(tx, stored, sighting) if stored else discovered(repo, id, runtime, sighting)
        )

    written, about = await repo.change(id, decide), {"workspace": id}
    if written is None:
        return False
    if read is None:
        log.info("discovered %s, %s, on %s", id, written.state, runtime, extra=about)
    elif written.missing and not read.missing:
        log.warning("%s is missing from %s: it is gone, or has lost its label", id, runtime, extra=about)
    before = (read and read.runtime_facts.seen) or Seen()
    for label, problem in sighting.bad_labels.items():
        if before.bad_labels.get(label) != problem:
            log.warning("the label %s of %s cannot be used: %s", label, id, problem, extra=about)
    return True


async def reconcile(repo: Repository, id: str, runtime: str) -> bool:
    """Make the record agree with the runtime. Return False if a run is in the way, or it keeps changing."""
    # It looks again after a correction, since the workspace may have changed while that was being written.
    for _ in range(_LOOKS):
        read = await repo.store.get(Workspace, id)
        if read and (read.owner, read.runtime) != (repo.owner, runtime):
            message = "%s on %s is left alone: a workspace on %s has that name"
            log.warning(message, id, runtime, read.runtime, extra={"workspace": id})
            return True
        if read and read.custody.run_id:
            return False
        call = unclaimed_call(read) if read else Call(id, "", 0, None, {})
        limit = (repo.policy_of(read) if read else repo.policy).runtime_timeout
        abilities = repo.abilities(runtime)
        sighting = await repo.clock.within(limit, partial(sight, abilities, call))
        joins = sighting.presence is not Presence.GONE and abilities.watch is not None
        if agrees(repo, read, sighting) if read else not joins:
            return True
        await apply(repo, id, runtime, read, sighting)
    return False


async def settle_doubt(repo: Repository, id: str) -> None:
    """Reconcile a workspace whose `inspect_at` has come. If that fails, it comes again after `recheck`."""

    async def put_off(tx: Transaction) -> Workspace | None:
        workspace = await tx.need(Workspace, id)
        if not tx.is_due(workspace, Chore.INSPECT):
            return None
        facts = replace(workspace.runtime_facts, inspect_at=tx.now + repo.policy_of(workspace).recheck)
        return tx.put(replace(workspace, runtime_facts=facts))

    if workspace := await repo.change(id, put_off):
        await reconcile(repo, id, workspace.runtime)


async def check_before_wake(claimed: ClaimedRun) -> None:
    """Under a wake's claim: leave the workspace `waking` unless it runs, and raise if it is gone."""
    repo, known = claimed.repo, claimed.workspace
    thought_awake, now = known.state is State.AWAKE, repo.clock.now
    ask = partial(claimed.ask, partial(sight, repo.abilities(known.runtime)))
    if thought_awake or known.missing:
        sighting = await ask()
    else:
        try:
            sighting = await repo.clock.within(_GLANCE, ask)
        except Exception as error:
            return claimed.log(error)
    gone = sighting.presence is Presence.GONE
    died = not thought_awake and sighting.presence is Presence.STOPPED and _has_uncounted_losses(claimed)
    found_down = died or (thought_awake and not gone and sighting.presence is not Presence.RUNNING)

    async def correct(tx: Transaction, workspace: Workspace) -> Workspace:
        if found_down and workspace.sessions != known.sessions:
            raise _Outdated(workspace)
        if died:
            workspace, _ = await stopped_outside(tx, workspace, Trigger.DRIFT)
        workspace = await corrected(tx, workspace, sighting)
        return tx.step(workspace, Step.WAKE) if found_down else workspace

    if found_down:
        try:
            await claimed.write(claimed.run.close(Status.COMMITTED, now()).begin(Action.WAKE, now()), correct)
        except _Outdated as outdated:
            [claimed.workspace] = outdated.args
            return await check_before_wake(claimed)
    elif thought_awake or gone or known.missing or known.runtime_facts.seen is None:
        await claimed.write(claimed.run, correct)
    if gone:
        # If it only lost its label, a stop may yet land on it. Then the wake must stay owed.
        failure = StillAsleep if known.sleep.stop_sent_at is None else RuntimeFailure
        raise failure("its runtime no longer has it", cause=Cause.MISSING)


def _has_uncounted_losses(claimed: ClaimedRun) -> bool:
    """If it is found stopped: it has died frozen, or a stop has worked though we never heard so.

    Work that was reported since may be the very turn that wants it awake, and must not be ended.
    """
    workspace, sleep = claimed.workspace, claimed.workspace.sleep
    since = sleep.stop_sent_at or sleep.asleep_since or workspace.state_since
    if any((each.work_at or 0) > since for each in workspace.sessions.values()):
        return False
    lost = workspace.lost_by_a_stop(claimed.repo.clock.now(), claimed.policy)
    return workspace.frozen or bool(sleep.stop_sent_at and lost)
