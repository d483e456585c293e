"""The simulation can fail: take one safeguard out of the product, and the right invariant breaks."""

import asyncio
from dataclasses import replace
from functools import partial, partialmethod

import pytest

from idleness import Gates, Lease, Workspace
from idleness.controller import claims, groups, reader
from idleness.controller.inventory import discovery, drift
from idleness.controller.schedule import chores
from idleness.decisions import depth
from idleness.evidence.leases import Bound
from idleness.records import workspace
from idleness.records.chores import _DUE, Chore
from idleness.records.runs import Action
from tests.simulation.run import simulate
from tests.simulation.world import Fault, Promise


@pytest.fixture
def caught(monkeypatch):
    """Whether some seed breaks a promise that it keeps once the safeguard is back."""

    def search(promise, *faults, engine=False, seeds=range(300)):
        life = partial(simulate, faults=faults, engine=engine)
        seed = next((seed for seed in seeds if promise in life(seed).broken), None)
        monkeypatch.undo()
        return seed is not None and not life(seed).broken

    return search


@pytest.mark.parametrize(
    ("gate", "promise"),
    [
        (Action.BEFORE_SLEEP, Promise.WORK_IS_SAVED),
        # The third gate would still refuse the stop, so the second is missed only by what comes between.
        (Action.AFTER_SNAPSHOT, Promise.OLD_SNAPSHOT_IS_DROPPED),
        (Action.AT_STOP, Promise.WORK_IS_SAVED),
    ],
    ids=["before_sleep", "after_snapshot", "at_stop"],
)
def test_the_loss_of_a_gate_is_caught(monkeypatch, caught, gate, promise):
    check = Gates._check

    def check_the_others(gates, *evidence):
        if gates.run.receipts[-1].action is not gate:
            check(gates, *evidence)
        elif gate is Action.BEFORE_SLEEP:
            gates._first_seen = None

    monkeypatch.setattr(Gates, "_check", check_the_others)
    assert caught(promise)


GROUPED = range(3, 3000, 7)


@pytest.mark.parametrize("blind", ["always", "at the gates"])
def test_a_sleep_that_overlooks_its_group_is_caught(monkeypatch, caught, blind):
    judge = reader.Reader.judge

    def judge_alone(self, workspace, now, *, requested=False):
        if blind == "always" or workspace.custody.claim:
            return self._judge_alone(workspace, now, requested)
        return judge(self, workspace, now, requested=requested)

    monkeypatch.setattr(reader.Reader, "judge", judge_alone)
    assert caught(Promise.GROUP_WORK_IS_SPARED, seeds=GROUPED)


def test_a_wake_that_leaves_its_group_asleep_is_caught(monkeypatch, caught):
    monkeypatch.setattr(groups, "is_roused", lambda *_: False)
    assert caught(Promise.WAKE_UP_IS_DELIVERED, seeds=GROUPED)


def test_without_the_fence_a_late_stop_ends_live_work(monkeypatch, caught):
    call = claims.ClaimedRun.call
    monkeypatch.setattr(claims.ClaimedRun, "call", lambda *arguments: replace(call(*arguments), fence=1))
    assert caught(Promise.WORK_IS_NOT_STOPPED, Fault.RUNTIME_LATE)


def test_without_the_ceiling_a_hung_job_never_sleeps(monkeypatch, caught):
    bounds = Lease.bounds

    def without_ceiling(lease, policy):
        return {bound: at for bound, at in bounds(lease, policy).items() if bound is not Bound.CEILING}

    monkeypatch.setattr(Lease, "bounds", without_ceiling)
    assert caught(Promise.IDLE_SLEEPS, Fault.WORK_HANGS)


@pytest.mark.parametrize("rule", ["to_keep", "kept_awake", "a job has no ceiling"])
def test_a_stop_that_ends_a_job_or_loses_state_is_caught(monkeypatch, caught, rule):
    bounds = Lease.bounds
    if rule == "to_keep":
        monkeypatch.setattr(depth, "to_keep", lambda *_: [])
    elif rule == "kept_awake":
        monkeypatch.setattr(workspace, "kept_awake", lambda *_: [])
    else:
        monkeypatch.setattr(Lease, "bounds", lambda it, policy: bounds(replace(it, kind="other"), policy))
        monkeypatch.setattr(Lease, "loss", lambda *_: None)
    assert caught(Promise.NOTHING_IS_LOST, seeds=range(4, 3000, 5))


def test_without_renewal_of_claims_two_owners_act_at_once(monkeypatch, caught):
    async def never(*_):
        pass

    monkeypatch.setattr(claims.ClaimedRun, "_renew", never)
    assert caught(Promise.ONE_OWNER)


def test_a_forgotten_request_for_a_wake_is_caught(monkeypatch, caught):
    monkeypatch.setattr(Workspace, "wanted", lambda workspace, now: workspace)
    assert caught(Promise.WAKE_UP_IS_DELIVERED)


def test_a_freeze_that_skips_the_gates_is_caught(monkeypatch, caught):
    check = Gates._check
    monkeypatch.setattr(Gates, "_check", lambda gates, *evidence: gates.freezes or check(gates, *evidence))
    monkeypatch.setattr(Gates, "reread", partialmethod(_reread_blindly, Gates.reread))
    assert caught(Promise.WORK_IS_NOT_FROZEN)


async def _reread_blindly(gates, reread):
    gates._forced |= gates.freezes
    await reread(gates)


def test_an_alarm_that_feeds_no_due_time_never_rings(monkeypatch, caught):
    monkeypatch.setitem(_DUE, Chore.RING, lambda *_: None)
    assert caught(Promise.ALARM_RINGS)


def test_without_delivery_a_wake_up_is_missed(monkeypatch, caught):
    async def never(*_):
        await asyncio.sleep(5)  # Or the chore, which stays due, would spin.

    monkeypatch.setattr(chores, "deliver", never)
    assert caught(Promise.WAKE_UP_IS_DELIVERED)


def test_a_correction_that_ignores_the_version_lets_a_stale_listing_undo_a_run(monkeypatch, caught):
    apply = drift.apply

    async def to_the_latest(repo, id, runtime, _, sighting):
        return await apply(repo, id, runtime, await repo.store.get(Workspace, id), sighting)

    monkeypatch.setattr(drift, "apply", to_the_latest)
    assert caught(Promise.CORRECTION_IS_CURRENT, Fault.ANSWER_STALE, Fault.LISTING_STALE, engine=True)


def test_without_listing_again_a_lost_event_leaves_the_record_wrong(monkeypatch, caught):
    compare = discovery.InventoryFollower._compare

    async def only_at_first(watcher, sightings):
        watcher._compare = lambda _: asyncio.sleep(0)
        await compare(watcher, sightings)

    monkeypatch.setattr(discovery.InventoryFollower, "_compare", only_at_first)
    monkeypatch.setattr(Workspace, "doubted", lambda workspace, now: workspace)
    assert caught(Promise.RECORDS_ARE_TRUE, Fault.EVENT_LOST, Fault.STOPPED_OUTSIDE, engine=True)
