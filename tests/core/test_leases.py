"""What opens, extends and ends a lease, and what moves the work clock."""

import pytest

from idleness import Activity, Evidence, Policy, Session, classify_session_idleness, fold
from idleness.durations import HOUR, MINUTE, SECOND
from idleness.evidence.ledger import MAX_LEASES, OVERFLOW, REMEMBERED
from idleness.signals import (
    AgentEnded,
    Computed,
    Opened,
    Output,
    Progressed,
    Released,
    Renewed,
    Settling,
    TurnEnded,
    TurnStarted,
)

T = 15 * MINUTE
CALL = Opened("call", "tool")


class Ledger:
    def __init__(self, *signals):
        self.session, self.now = Session(Activity.IDLE, 0, 0), 0
        self.at(0, *signals)

    def at(self, now, *signals):
        self.now = now
        for signal in signals:
            self.session = fold(self.session, signal, now, Policy())
        return self

    def each_minute(self, until, *signals):
        for now in range(self.now + MINUTE, until + 1, MINUTE):
            self.at(now, *signals)
        return self

    @property
    def verdict(self):
        return classify_session_idleness(Evidence(self.session), self.now)

    @property
    def holding(self):
        return {blocker.id for blocker in self.verdict.blockers if blocker.id}

    @property
    def lapsed(self):
        return [(lapse.bound, lapse.lapsed_at) for lapse in self.verdict.lapsed]


@pytest.mark.parametrize(
    ("each_minute", "bound", "end"),
    [
        ([], "expiry", 5 * MINUTE),
        ([Renewed()], "ceiling", 30 * MINUTE),
        ([Renewed(), CALL], "ceiling", 30 * MINUTE),
        ([Progressed("call")], "max_work", 8 * HOUR),
    ],
)
def test_a_lease_lapses_at_the_exact_instant_of_its_first_bound(each_minute, bound, end):
    ledger = Ledger(CALL).each_minute(end - 1, *each_minute)
    assert ledger.at(end - 1).holding == {"call"}
    assert (ledger.at(end).holding, ledger.lapsed) == (set(), [(bound, end)])


def test_a_call_that_never_ends_lapses_at_its_own_ceiling_while_later_calls_progress():
    ledger = Ledger(CALL, Opened("later", "tool")).each_minute(30 * MINUTE, Renewed(), Progressed("later"))
    assert (ledger.holding, ledger.lapsed) == ({"later"}, [("ceiling", 30 * MINUTE)])


def test_output_is_progress_only_in_the_calls_own_turn():
    def holds(*signals):
        ledger = Ledger(TurnStarted(), CALL).at(SECOND, *signals).at(0)
        return ledger.each_minute(HOUR, Renewed(), Output("call")).holding

    assert holds() == {"call"}
    assert holds(TurnEnded()) == set()
    assert holds(TurnEnded(), TurnStarted()) == set()


def test_output_counts_while_the_lease_that_stands_for_its_turn_is_live():
    ledger = Ledger(Opened("turn", "subagent"), Opened("call", "tool", within="turn"))
    assert "call" in ledger.each_minute(HOUR, Progressed("turn"), Output("call")).holding
    ledger.at(HOUR, Released("turn"))
    assert ledger.each_minute(2 * HOUR, Renewed(), Output("call")).holding == set()


def test_computing_is_progress_for_the_leases_of_its_turn_and_opens_none():
    ledger = Ledger(CALL).at(MINUTE, Opened("server", "tool"))
    assert ledger.each_minute(HOUR, Renewed(), Computed(0, SECOND)).holding == {"call"}
    assert Ledger().at(HOUR, Computed(0, HOUR)).verdict.idle


def test_a_renewal_revives_an_expired_lease_with_its_original_times():
    ledger = Ledger(CALL)
    before = ledger.session
    assert ledger.at(28 * MINUTE, Renewed()).verdict.retry_at == 30 * MINUTE
    assert ledger.session.version > before.version, "so that a sleep in preparation aborts"
    assert ledger.session.work_at == before.work_at


def test_only_progress_revives_a_lease_past_its_ceiling():
    assert Ledger(CALL).at(HOUR, Renewed(), CALL, Output("call")).holding == set()
    assert Ledger(CALL).at(HOUR, Progressed("call")).holding == {"call"}


@pytest.mark.parametrize(
    ("signals", "now"),
    [([CALL, Released("call")], 1), ([Released("call")], 1), ([CALL], 8 * HOUR)],
    ids=["released", "its end overtook its start", "past max_work"],
)
def test_nothing_revives_a_finished_lease(signals, now):
    again = CALL, Opened("call", "tool", until=now + HOUR), Progressed("call"), Renewed(), Computed(0, now)
    assert Ledger(*signals).at(now, *again).holding == set()


def test_a_role_can_be_filled_again():
    assert Ledger(CALL, Released("call", reusable=True), CALL).holding == {"call"}


def test_a_role_that_was_dropped_as_spent_is_free_once_it_is_released():
    ledger = Ledger(*(Opened(f"k{n}", "tool") for n in range(MAX_LEASES))).at(8 * HOUR, CALL)
    assert ledger.at(8 * HOUR, Opened("k0", "tool")).holding == {"call"}
    assert ledger.at(8 * HOUR, Released("k0", reusable=True), Opened("k0", "tool")).holding == {"call", "k0"}


def test_a_question_to_a_person_has_no_ceiling():
    ledger = Ledger(Opened("ask", "permission", patient=True))
    assert ledger.each_minute(8 * HOUR - 1, Renewed()).holding == {"ask"}
    assert ledger.at(8 * HOUR, Renewed()).lapsed == [("max_work", 8 * HOUR)]


def test_a_timer_needs_no_renewal_and_its_end_starts_a_full_interval():
    ledger = Ledger(Opened("timer", "timer", until=HOUR))
    assert ledger.at(HOUR - 1).holding == {"timer"}
    assert (ledger.at(HOUR).verdict.retry_at, ledger.lapsed) == (HOUR + T, [])
    assert ledger.at(HOUR + 1, AgentEnded()).verdict.retry_at == HOUR + T


def test_a_timer_can_be_moved_but_not_past_max_work():
    ledger = Ledger(Opened("timer", "timer", until=HOUR)).at(1, Opened("timer", "timer", until=99 * HOUR))
    assert ledger.at(8 * HOUR - 1).holding == {"timer"}
    assert (ledger.at(8 * HOUR).verdict.idle, ledger.lapsed) == (True, [("max_work", 8 * HOUR)])


@pytest.mark.parametrize("signal", [Settling(), Opened("timer", "timer", until=0, settles=True)])
def test_settling_bridges_ten_seconds(signal):
    assert Ledger(signal).verdict.retry_at == 10 * SECOND


def test_long_work_is_followed_by_a_full_interval():
    ledger = Ledger(CALL).each_minute(3 * HOUR, Progressed("call")).at(3 * HOUR + 5, Released("call"))
    assert ledger.verdict.retry_at == 3 * HOUR + 5 + T


@pytest.mark.parametrize(
    "signal", [Renewed(), TurnEnded(), Released("old"), Progressed("old"), Output("old"), AgentEnded()]
)
def test_what_is_not_work_leaves_the_work_clock_alone(signal):
    assert Ledger().at(HOUR, signal).verdict.idle
    assert not Ledger().at(HOUR, Output()).verdict.idle


def test_the_work_clock_does_not_follow_a_wall_clock_backwards():
    assert Ledger().at(HOUR, Output()).at(MINUTE, Output()).session.work_at == HOUR


def test_a_new_agent_process_ends_turns_and_timers_and_may_reuse_ids():
    ledger = Ledger(TurnStarted(), Opened("timer", "timer", until=HOUR), Released("call"))
    assert ledger.at(T, AgentEnded()).verdict.idle
    assert ledger.at(T, CALL).holding == {"call"}


def test_work_beyond_the_limit_shares_one_lease_that_holds_to_the_ceiling():
    keys = [f"k{n}" for n in range(3 * MAX_LEASES)]
    ledger = Ledger(*(Opened(key, "tool") for key in keys))
    assert len(ledger.session.leases) == MAX_LEASES + 1
    ledger.at(0, *map(Released, keys[:-1]))
    assert ledger.each_minute(HOUR, Progressed(keys[-1])).holding == {OVERFLOW}
    assert ledger.each_minute(HOUR + 30 * MINUTE, Renewed()).holding == set()


def test_the_last_4096_finished_keys_are_remembered_and_few_more():
    ledger = Ledger(*(Released(f"k{n}") for n in range(3 * REMEMBERED + 1)))
    assert sum(map(len, ledger.session.finished)) < 1.1 * REMEMBERED
    assert ledger.at(0, Opened(f"k{2 * REMEMBERED + 1}", "tool"), Opened("k0", "tool")).holding == {"k0"}
