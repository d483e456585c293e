"""Activity reports that are late, repeated, out of order, from an earlier process or on a wrong clock."""

import itertools
import random

import pytest
from pydantic import ValidationError

from idleness import Activity, Evidence, NotFound, Policy, Report, Session, classify_session_idleness, fold
from idleness.durations import DAY, HOUR, MINUTE
from idleness.evidence.reports import fold_report
from idleness.signals import AgentEnded, Opened, Progressed, Released, TurnEnded, TurnStarted
from tests.core.world import T

NOW = 1_800_000_000_000
POLICY = Policy()
SKEWS = [-DAY, 0, DAY]


def heard(*reports, session=None, now=NOW):
    session = session or Session()
    for report in reports:
        session = fold_report(session, report, now, POLICY)
    return session


def said(session, now=NOW):
    verdict = classify_session_idleness(Evidence(session), now)
    return verdict.reason, verdict.retry_at and verdict.retry_at - NOW


def turn(activity, started):
    return Report(activity=activity, prompt_started_at=started)


def work(state, progress):
    return Report(activity="idle", runtime_work_state=state, runtime_work_progress_at=progress)


def ours(*signals, epoch=1, skew=0):
    """The report that our own reporter sends after each signal."""
    session, reports = Session(Activity.IDLE), []
    for sequence, signal in enumerate(signals):
        session = fold(session, signal, NOW + skew, POLICY)
        reports.append(Report.of(session, epoch=epoch, sequence=sequence, now=NOW + skew))
    return reports


def repeated(report, session, minutes):
    for minute in range(1, minutes + 1):
        session = heard(report, session=session, now=NOW + minute * MINUTE)
    return session


def test_only_the_activity_is_needed_and_unknown_fields_are_ignored():
    assert said(heard(Report.model_validate({"activity": "idle", "agentName": "x"}))) == (
        "idle_interval_pending",
        T,
    )
    with pytest.raises(ValidationError, match="activity"):
        Report.model_validate({"runtimeWorkState": "inactive"})


@pytest.mark.parametrize(
    ("story", "reason"),
    [
        ([turn("prompting", 1), turn("idle", 1)], "idle_interval_pending"),
        ([turn("prompting", 1), turn("idle", 1), turn("prompting", 2)], "prompt_turn_active"),
        ([turn("prompting", 1), turn("idle", 1), turn("error", 2), turn("idle", 2)], "idle_interval_pending"),
        ([work("active", 1), work("active", 2), work("inactive", 2)], "idle_interval_pending"),
        ([work("active", 1), work("inactive", 2), work("active", 3)], "runtime_work_lease_active"),
        (ours(TurnStarted(), Opened("k", "tool"), TurnEnded()), "runtime_work_lease_active"),
        (ours(TurnStarted(), Opened("k", "tool"), TurnEnded(), Released("k")), "idle_interval_pending"),
        (ours(TurnStarted(), Opened("k", "tool")) + ours(TurnEnded(), epoch=2), "idle_interval_pending"),
        (ours(TurnStarted(), TurnEnded()) + ours(TurnStarted(), epoch=2), "prompt_turn_active"),
    ],
)
def test_no_order_or_repetition_changes_the_outcome(story, reason):
    for order in itertools.permutations(story):
        assert said(heard(*order))[0] == reason
        assert said(heard(*order, *order))[0] == reason


def test_a_late_report_is_not_work():
    session = heard(turn("idle", 2), work("inactive", 5))
    late = heard(turn("prompting", 2), turn("prompting", 1), work("active", 4), session=session, now=NOW + T)
    assert said(late, NOW + T) == ("idle", None)
    assert said(heard(turn("idle", 3), session=session, now=NOW + T), NOW + T)[1] == 2 * T, "a whole new turn"


@pytest.mark.parametrize("report", [Report(activity="prompting"), turn("prompting", 1), *ours(TurnStarted())])
def test_a_hung_turn_that_reports_for_ever_goes_stale(report):
    assert said(repeated(report, heard(report), 119), NOW + 119 * MINUTE) == ("prompt_turn_active", 2 * HOUR)
    assert said(repeated(report, heard(report), 600), NOW + 10 * HOUR) == ("prompt_turn_stale", None)


@pytest.mark.parametrize("skew", SKEWS)
@pytest.mark.parametrize("plain", [True, False])
def test_a_repeat_renews_to_the_ceiling_whatever_the_reporters_clock_says(plain, skew):
    report = work("active", NOW + skew) if plain else ours(Opened("k", "tool"), skew=skew)[0]
    assert said(heard(report)) == ("runtime_work_lease_active", 5 * MINUTE)
    assert said(repeated(report, heard(report), 29), NOW + 29 * MINUTE)[1] == 30 * MINUTE
    assert said(repeated(report, heard(report), 30), NOW + 30 * MINUTE) == ("idle", None)


@pytest.mark.parametrize("skew", SKEWS)
def test_a_timer_keeps_its_length_whatever_the_reporters_clock_says(skew):
    assert said(heard(*ours(Opened("k", "timer", until=NOW + skew + HOUR), skew=skew)))[1] == HOUR


def test_one_time_in_the_future_does_not_silence_a_reporter_whose_clock_is_put_right():
    session = heard(turn("idle", NOW + DAY))
    assert said(session) == ("idle_interval_pending", T)
    assert said(heard(turn("prompting", NOW), session=session))[0] == "prompt_turn_active"


@pytest.mark.parametrize("state", ["active", "settling"])
def test_reported_progress_holds_until_max_work_and_a_later_turn_starts_afresh(state):
    session = heard(work(state, 0))
    for minute in range(1, 8 * 60 + 1):
        assert said(session, NOW + minute * MINUTE - 1)[0] == "runtime_work_lease_active"
        session = heard(work(state, minute), session=session, now=NOW + minute * MINUTE)
    later = NOW + 9 * HOUR
    assert said(heard(work(state, 999), session=session, now=later), later)[0] == "idle"
    session = heard(turn("prompting", 1), turn("idle", 1), work(state, 999), session=session, now=later)
    assert said(session, later)[0] == "runtime_work_lease_active"


def test_a_report_that_says_nothing_of_work_leaves_its_lease_alone():
    assert (
        said(heard(Report(activity="idle", runtime_work_count=1), Report(activity="idle")))[1] == 5 * MINUTE
    )


def test_a_dead_process_stays_dead_however_long_its_successor_is_silent():
    old, new = ours(TurnStarted(), Opened("k", "tool")), ours(TurnEnded(), epoch=2)
    assert said(heard(old[1], session=heard(old[0], *new), now=NOW + HOUR), NOW + HOUR) == ("idle", None)


def test_a_replacement_machine_is_heard_though_its_epoch_is_lower():
    stopped = fold(heard(*ours(TurnEnded(), epoch=9)), AgentEnded(), NOW, POLICY)
    assert said(heard(*ours(TurnStarted(), epoch=3), session=stopped))[0] == "prompt_turn_active"


def after_a_sleep(*reports):
    """Epoch 9 was the last to speak before it."""
    return heard(*reports, session=fold(heard(*ours(TurnEnded(), epoch=9)), AgentEnded(), NOW, POLICY))


@pytest.mark.parametrize(
    ("live", "reason"),
    [
        (ours(TurnEnded(), TurnStarted(), epoch=9)[1], "prompt_turn_active"),
        (ours(TurnEnded(), Opened("k", "tool"), epoch=9)[1], "runtime_work_lease_active"),
        (Report(activity="idle", epoch=9, sequence=1, runtime_work_count=1), "runtime_work_lease_active"),
    ],
)
def test_a_late_report_of_a_process_that_was_never_heard_does_not_silence_the_live_one(live, reason):
    late = ours(TurnEnded(), TurnEnded(), epoch=3)
    assert said(after_a_sleep(late[0], live, late[1]))[0] == reason


def test_nor_does_its_turn_outlast_one_lease_of_the_live_ones_heartbeats():
    session, live = after_a_sleep(*ours(TurnStarted(), epoch=3)), ours(TurnEnded(), TurnEnded(), epoch=9)[1]
    doubted = heard(live, session=session, now=NOW + POLICY.lease - 1)
    assert doubted.turn_open, "these may be a dead machine's last words"
    assert doubted.version > session.version, "or tell of work that has ended"
    assert not heard(live, session=doubted, now=NOW + POLICY.lease).turn_open


def test_a_dead_machines_last_turn_does_not_silence_its_replacement_for_good():
    replacement = ours(TurnEnded(), Opened("k", "tool"), epoch=3)
    session = after_a_sleep(replacement[0], ours(TurnEnded(), TurnStarted(), epoch=9)[1])
    later = NOW + POLICY.lease
    assert said(heard(replacement[1], session=session, now=later), later)[0] == "runtime_work_lease_active"


@pytest.mark.parametrize("seed", range(40))
def test_the_latest_report_decides_whichever_others_are_lost_or_late(seed):
    rng = random.Random(seed)
    choices = [TurnStarted(), TurnEnded()]
    choices += [signal for key in "abc" for signal in (Opened(key, "tool"), Progressed(key), Released(key))]
    reports = ours(*rng.choices(choices, k=12), skew=rng.choice(SKEWS))
    arrived = [reports[-1], *rng.choices(reports, k=12)]
    rng.shuffle(arrived)
    assert said(heard(*arrived)) == said(heard(*reports))
    assert heard(*arrived).leases == heard(*reports).leases


def test_our_reporter_sends_no_key_as_it_has_it():
    (report,) = ours(Opened("toolu_123", "tool"))
    assert len(report.leases) == 1
    assert "toolu_123" not in report.model_dump_json()


async def test_a_report_for_a_session_that_was_never_opened_is_refused(world):
    with pytest.raises(NotFound, match="no session 'other'"):
        await world.workspaces.report("w", "other", Report(activity="idle"))


async def test_a_stopped_machines_last_words_do_not_wake_it_but_new_work_does(world):
    await world.report("idle", epoch=1, sequence=1, work_clock=7)
    await world.sweep_after(T)
    await world.report("idle", epoch=1, sequence=2, work_clock=7)
    await world.sweep_after(1)
    assert await world.state() == "asleep"
    assert (await world.report("prompting", epoch=1, sequence=3, work_clock=8)).too_late
    await world.sweep_after(1)
    assert await world.state() == "awake"
