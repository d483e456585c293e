"""However much a workspace reports, its record stays small, and none of its work is let go early."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idleness import Lease, Policy, Report, Session, State
from idleness.durations import HOUR, MINUTE
from idleness.evidence import totals
from idleness.evidence.session import Past
from idleness.signals import Opened, Progressed, Released
from tests.core.world import T

NOW = 10 * HOUR
_times = st.integers(0, NOW)
_leases = st.builds(
    Lease, st.just("test"), _times, _times, _times, st.none() | st.integers(0, 2 * NOW), patient=st.booleans()
)


@pytest.fixture
def few(monkeypatch):
    monkeypatch.setattr(totals, "ALL_LEASES", 12)


async def heartbeat(world, session, sequence, progress):
    """Each lease is given as the time of its last progress."""
    leases = [
        {"key": f"k{n}", "source": "test", "openedAt": min(progress), "progressAt": at}
        for n, at in enumerate(progress)
    ]
    report = Report(activity="idle", sequence=sequence, sentAt=world.clock.now(), leases=leases)
    await world.workspaces.report("w", session, report)


@given(st.lists(st.lists(_leases, max_size=12), min_size=2, max_size=4))
def test_every_session_holds_for_at_least_as_long_as_before(few, ledgers):
    def held_until(session):
        return max([NOW, *(lease.ends_at(Policy()) for lease in session.leases.values())])

    before = {str(n): Session(leases=dict(enumerate(each))) for n, each in enumerate(ledgers)}
    after = totals.within_totals(before, NOW, Policy())
    assert sum(len(each.leases) for each in after.values()) <= 12
    assert all(held_until(after[name]) >= held_until(before[name]) for name in before)
    assert totals.within_totals(after, NOW, Policy()) is after


def test_the_largest_workspace_is_cut_down_and_a_modest_session_in_it_is_not():
    leases = {str(n): Lease("test", NOW, NOW, NOW) for n in range(256)}
    full = Session(leases=leases, past=(Past("turn", 0, 1),) * 16, finished=(frozenset("a"),) * 33)
    modest = Session(leases={"only": leases["0"]})
    after = totals.within_totals({**dict.fromkeys(range(255), full), "modest": modest}, NOW, Policy())
    assert after["modest"] is modest
    for part, most in ("leases", totals.ALL_LEASES), ("past", totals.ALL_PAST), ("finished", 256):
        assert 0 < sum(len(getattr(each, part)) for each in after.values()) <= most


async def test_merged_work_holds_while_it_progresses_and_heartbeats_alone_do_not(world, few):
    await world.workspaces.open_session("w", "other")
    began = world.clock.now()
    for minute in range(90):
        last = began + min(minute, 40) * MINUTE
        await heartbeat(world, "s", minute, [began] * 19 + [last])
        await heartbeat(world, "other", minute, [began] * 20)
        await world.sweep_after(MINUTE)
        if minute < 69:
            assert await world.state() is State.AWAKE
    assert await world.state() is State.ASLEEP


async def test_the_end_of_merged_work_starts_the_idle_interval(world, few):
    await world.workspaces.open_session("w", "other")
    await heartbeat(world, "other", 0, [])
    await heartbeat(world, "s", 0, [world.clock.now()] * 20)
    await world.clock.advance(MINUTE)
    await heartbeat(world, "s", 1, [])
    assert (await world.controller.verdict("w")).retry_at == world.clock.now() + T


async def test_an_observers_merged_lease_is_still_moved_by_its_own_key(world, few):
    keys = [f"k{n}" for n in range(20)]
    await world.workspaces.observe("w", "other")
    await world.observe(*(Opened(key, "test") for key in keys))
    await world.observe(*map(Released, keys[:-1]))
    for _ in range(10):
        await world.sweep_after(4 * MINUTE)
        await world.observe(Progressed(keys[-1]))
    assert await world.reason() == "runtime_work_lease_active"
