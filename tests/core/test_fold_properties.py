"""What holds for any order, repetition or loss of signals."""

import random

import pytest

from idleness import Activity, Evidence, Policy, Session, classify_session_idleness, fold
from idleness.decisions.classifier import work_clock
from idleness.durations import HOUR, MINUTE, SECOND
from idleness.evidence.ledger import MAX_LEASES, REMEMBERED
from idleness.signals import (
    AgentEnded,
    Computed,
    Opened,
    Output,
    Progressed,
    Prompted,
    Released,
    Renewed,
    Settling,
    TurnEnded,
    TurnStarted,
)

POLICY = Policy()
SEEDS = range(150)
GAPS = [0, 0, 0, 1, SECOND, SECOND, MINUTE, MINUTE, POLICY.lease, POLICY.ceiling, 3 * HOUR]


def conversation(rng, calls):
    """What a faultless observer would send."""
    for number in range(calls):
        key = f"k{number}"
        until = rng.choice([None, None, None, rng.randrange(30 * HOUR)])
        within = rng.choice([None, None, f"k{number - 1}"])
        yield from (Prompted(), TurnStarted(), Output())
        yield Opened(key, "tool", until, within, patient=rng.random() < 0.2, settles=rng.random() < 0.5)
        yield from (Output(key), Progressed(key), Renewed(), TurnEnded(), Output(key))
        yield from (Computed(0, rng.randrange(30 * HOUR)), Renewed(), Released(key), Settling())
        if rng.random() < 0.1:
            yield AgentEnded()


def mangled(rng, calls):
    loss, spread = rng.choice([0, 0.2, 0.6]), rng.choice([0, 5, 1000])
    placed = [
        (place + rng.uniform(0, spread), signal)
        for place, signal in enumerate(conversation(rng, calls))
        for _ in range(rng.choice([1, 1, 2, 3]))
        if rng.random() >= loss
    ]
    return [signal for _, signal in sorted(placed, key=lambda each: each[0])]


def history(seed):
    """Each step: the time, the signal, and the session before and after it."""
    rng, session, now = random.Random(seed), Session(Activity.IDLE, 0, 0), 0
    for signal in mangled(rng, calls=6):
        now += rng.choice(GAPS)
        before, session = session, fold(session, signal, now, POLICY)
        yield now, signal, before, session


@pytest.fixture(scope="module")
def histories():
    return {seed: list(history(seed)) for seed in SEEDS}


def verdict(session, now):
    return classify_session_idleness(Evidence(session), now, POLICY)


def holding(session, now):
    return {blocker.id for blocker in verdict(session, now).blockers if blocker.id}


def test_no_call_holds_past_a_bound(histories):
    held = 0
    for seed, steps in histories.items():
        opened, advanced, heard, unbounded = {}, {}, {}, set()
        for now, signal, _, session in steps:
            match signal:
                case AgentEnded():
                    opened, unbounded = {}, set()
                case Opened(key) if key not in opened:
                    opened[key] = advanced[key] = heard[key] = now
                    if signal.patient or signal.until is not None:
                        unbounded.add(key)
                case Progressed(key) | Output(key):
                    advanced[key] = heard[key] = now
                case Computed():
                    advanced, heard = dict.fromkeys(opened, now), dict.fromkeys(opened, now)
                case Renewed():
                    heard = dict.fromkeys(opened, now)
            for key in holding(session, now) - {"settling"}:
                held += 1
                assert now < opened[key] + POLICY.max_work, seed
                if key not in unbounded:
                    assert now < min(advanced[key] + POLICY.ceiling, heard[key] + POLICY.lease), seed
    assert held > 1000


def test_a_call_that_is_known_to_have_finished_never_holds_again(histories):
    temptations = 0
    for seed, steps in histories.items():
        finished = set()
        for now, signal, _, session in steps:
            if isinstance(signal, AgentEnded):
                finished.clear()
            elif isinstance(signal, Released):
                finished.add(signal.key)
            temptations += isinstance(signal, Opened) and signal.key in finished
            assert not finished & holding(session, now), seed
    assert temptations > 100


def test_a_call_holds_from_its_first_opening_and_no_other_signal_cuts_it_short(histories):
    for seed, steps in histories.items():
        known = set()
        for now, signal, before, session in steps:
            if isinstance(signal, AgentEnded):
                known.clear()
                continue
            ended = {signal.key} if isinstance(signal, Released) else set()
            assert holding(before, now) - ended <= holding(session, now), seed
            if isinstance(signal, Opened) and signal.key not in known and signal.until is None:
                assert signal.key in holding(session, now), seed
            if isinstance(signal, Opened | Released):
                known.add(signal.key)


def test_a_gate_can_tell_whenever_an_idle_session_stops_being_idle(histories):
    disturbed = 0
    for seed, steps in histories.items():
        for now, _, before, session in steps:
            assert work_clock(before, now, POLICY) <= work_clock(session, now, POLICY) <= now, seed
            if verdict(before, now).idle and not verdict(session, now).idle:
                disturbed += 1
                assert session.version > before.version, seed
    assert disturbed > 1000


def test_heartbeats_alone_never_keep_a_session_awake(histories):
    for seed, steps in histories.items():
        last, _, _, session = steps[-1]
        end = last + POLICY.max_work + POLICY.stale_turn
        for now in range(last, end + 1, 4 * MINUTE):
            session = fold(session, Renewed(), now, POLICY)
        assert verdict(session, end).idle, seed


def test_a_verdicts_retry_time_is_never_late(histories):
    for seed, steps in histories.items():
        for now, _, _, session in steps[::5]:
            if (retry_at := verdict(session, now).retry_at) is not None:
                assert retry_at > now, seed
                assert not verdict(session, retry_at - 1).idle, seed


def test_a_ledger_reads_back_as_it_was_stored(histories):
    for steps in histories.values():
        session = steps[len(steps) // 2][-1]
        assert Session.from_json(session.to_json()) == session


@pytest.mark.parametrize("seed", range(3))
def test_state_stays_bounded_under_a_flood_of_calls(seed):
    rng, session, now, most = random.Random(seed), Session(), 0, 0
    for number in range(3 * REMEMBERED):
        now += rng.choice([0, SECOND, MINUTE])
        signals = [Opened(f"k{number}", "tool"), *[Released(f"k{number}")] * (rng.random() < 0.2)]
        for signal in signals if number < 1500 else [Released(f"k{number}"), Settling()]:
            session = fold(session, signal, now, POLICY)
        most = max(most, len(session.leases))
    assert MAX_LEASES < most <= MAX_LEASES + 2
    assert len(session.to_json()) < 100_000
