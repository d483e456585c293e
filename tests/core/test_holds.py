"""Leases taken by hand, for work that no protocol shows."""

import pytest

from idleness import Invalid, NotFound, Refused
from idleness.durations import HOUR, MINUTE
from idleness.evidence.ledger import MAX_LEASES
from tests.core.world import T


async def held(world):
    return {each.id for each in (await world.controller.verdict("w")).blockers if each.source == "hold"}


async def test_a_repeated_hold_outlasts_the_ceiling_and_max_work(world):
    for _ in range(9 * 15):
        await world.workspaces.hold("w", "make")
        await world.sweep_after(4 * MINUTE - 1)
        assert await held(world) == {"make"}
        await world.clock.advance(1)
    await world.sweep_after(T)
    assert [(each.source, each.bound) for each in (await world.controller.runs("w"))[0].lapsed] == [
        ("hold", "expiry")
    ]


async def test_releasing_one_hold_leaves_the_others_and_the_last_starts_a_full_interval(world):
    for key in "ab":
        await world.workspaces.hold("w", key, 2 * HOUR)
    await world.workspaces.release("w", "a")
    await world.sweep_after(HOUR)
    assert await held(world) == {"b"}
    await world.workspaces.release("w", "b")
    assert (await world.controller.verdict("w")).retry_at == world.clock.now() + T
    with pytest.raises(NotFound, match="no hold 'b'"):
        await world.workspaces.release("w", "b")


@pytest.mark.parametrize("second", [MINUTE, 3 * HOUR])
async def test_a_timed_hold_replaces_the_one_of_its_key(world, second):
    await world.workspaces.hold("w", "k", HOUR)
    await world.workspaces.hold("w", "k", second)
    assert (await world.controller.verdict("w")).retry_at == world.clock.now() + second


@pytest.mark.parametrize("duration", [0, 8 * HOUR + 1])
async def test_a_hold_that_cannot_be_honoured_is_refused(world, duration):
    with pytest.raises(Invalid, match="at most max_work"):
        await world.workspaces.hold("w", "k", duration)


async def test_a_hold_refuses_a_requested_sleep_and_aborts_one_in_preparation(world):
    pause, sleep = await world.sleep_until("verify")
    await world.workspaces.hold("w", "k")
    pause.resume()
    assert (await sleep).reason == (await world.controller.sleep("w")).reason == "runtime_work_lease_active"


async def test_holds_are_limited_and_those_that_are_over_make_room(world):
    for number in range(MAX_LEASES):
        await world.workspaces.hold("w", str(number), MINUTE)
    with pytest.raises(Refused, match="at most 256 holds"):
        await world.workspaces.hold("w", "more")
    await world.clock.advance(MINUTE)
    await world.workspaces.hold("w", "more")
    assert await held(world) == {"more"}


async def test_holds_whose_commands_were_killed_make_room_too(world):
    for number in range(MAX_LEASES):
        await world.workspaces.hold("w", str(number))
    await world.clock.advance(9 * HOUR)
    await world.workspaces.hold("w", "more")
    assert await held(world) == {"more"}
