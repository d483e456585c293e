"""A quick batch of the seal's simulation, and the mutants that show that it can fail."""

from contextlib import suppress
from functools import partial

import pytest

from idleness import Gates, RuntimeFailure
from idleness_adapters.proxy.proxy import Proxy
from idleness_adapters.resident.hub import Hub
from idleness_adapters.resident.tenant import Tenant
from tests.simulation.residents import WireFault, simulate_residents
from tests.simulation.world import Promise


def test_no_invariant_breaks_in_a_batch_that_meets_every_fault():
    unmet = {*WireFault, "stop of a resident", "freeze of a resident", "a frame races the seal", "takeover"}
    for seed in range(300):
        world = simulate_residents(seed)
        assert (seed, world.broken) == (seed, [])
        unmet -= world.seen
        if seed >= 9 and not unmet:
            break
    assert unmet == set()


def test_a_seed_gives_the_same_history_again():
    assert simulate_residents(7).history == simulate_residents(7).history != simulate_residents(8).history


@pytest.fixture
def caught(monkeypatch):
    """Whether some seed breaks a promise that it keeps once the safeguard is back."""

    def search(promise, *faults):
        life = partial(simulate_residents, faults=faults)
        seed = next((seed for seed in range(300) if promise in life(seed).broken), None)
        monkeypatch.undo()
        return seed is not None and not life(seed).broken

    return search


def test_a_seal_that_leaves_the_doors_open_lets_a_frame_in_under_a_stop(monkeypatch, caught):
    monkeypatch.setattr(Tenant, "close_doors", lambda _: None)
    assert caught(Promise.SEAL_HOLDS)


def test_a_seal_that_overlooks_work_since_the_last_gate_is_caught(monkeypatch, caught):
    monkeypatch.setattr(Proxy, "is_busy", lambda *_: False)
    assert caught(Promise.SEAL_HOLDS)


def test_a_gate_that_takes_a_lost_connection_for_idleness_cuts_a_turn(monkeypatch, caught):
    ask = Gates._ask_resident

    async def shrug(*arguments, **options):
        with suppress(RuntimeFailure, TimeoutError):
            await ask(*arguments, **options)

    monkeypatch.setattr(Gates, "_ask_resident", shrug)
    assert caught(Promise.TURN_IS_NOT_CUT, WireFault.WORKSPACE_UNREACHABLE)


def test_a_resident_that_forgets_what_it_has_received_delivers_a_prompt_twice(monkeypatch, caught):
    heard = Hub.heard

    def forgetfully(hub, seat, line):
        seat.received = 0
        heard(hub, seat, line)

    monkeypatch.setattr(Hub, "heard", forgetfully)
    assert caught(Promise.PROMPT_ARRIVES_ONCE, WireFault.EXEC_CUT, WireFault.CLIENT_DROPPED)
