"""The classifier's table, row by row."""

import json
from pathlib import Path

import pytest

import idleness
from idleness import Activity, Blocker, Evidence, Lease, Policy, Question, Reason, Session
from idleness import classify_session_idleness as classify
from idleness.decisions.classifier import combine
from idleness.durations import HOUR, MINUTE

ROWS = [
    json.loads(line) for line in (Path(__file__).parents[1] / "data/verdicts.jsonl").read_text().splitlines()
]
T = 15 * MINUTE
IDLE = Session(Activity.IDLE, activity_at=0, work_at=0)
PROMPTING = Session(Activity.PROMPTING, activity_at=0, work_at=0, turn_started_at=0)
CHILD = Blocker(Reason.CHILD_WORK_ACTIVE, "child_task", id="child")


def said(evidence, now, **policy):
    verdict = classify(evidence, now, Policy(**policy))
    return verdict.reason, verdict.retry_at


def leased(activity, *openings):
    leases = {f"k{at}": Lease("tool", at, at, at) for at in openings}
    return Session(activity, 0, max(openings), leases=leases)


def ask(state, now=HOUR, **fields):
    question = {"now": now, "state": state, "childWork": {"outcome": "not_checked"}, **fields}
    return Question.model_validate(question).verdict()


def test_every_pinned_row_gets_its_verdict():
    assert len(ROWS) == 240
    for row in ROWS:
        verdict = Question.model_validate(row["input"]).verdict().to_dict()
        assert {name: verdict[name] for name in row["expected"]} == row["expected"], row["input"]
        assert bool(verdict["blockers"]) != verdict["idle"], "it says why exactly when it is not idle"


def test_the_camel_case_name_is_the_same_function():
    assert idleness.classifySessionIdleness is classify


def test_the_idle_interval_ends_at_its_exact_instant():
    assert said(Evidence(IDLE), T - 1) == ("idle_interval_pending", T)
    assert said(Evidence(IDLE), T) == ("idle", None)


def test_quiet_counts_from_the_work_clock_and_from_the_report_only_without_one():
    assert said(Evidence(Session(Activity.IDLE, activity_at=T, work_at=0)), T) == ("idle", None)
    assert said(Evidence(Session(Activity.IDLE, activity_at=T)), T) == ("idle_interval_pending", 2 * T)


def test_a_wake_starts_a_full_interval_long_after_the_last_report():
    assert said(Evidence(IDLE, workspace_work_at=HOUR), HOUR) == ("idle_interval_pending", HOUR + T)


@pytest.mark.parametrize("how", [{"requested": True}, {"task_done": True}])
def test_a_request_or_a_finished_task_skips_the_interval_and_nothing_else(how):
    assert said(Evidence(IDLE, **how), 1) == ("idle", None)
    assert said(Evidence(PROMPTING, **how), 1)[0] == "prompt_turn_active"
    assert said(Evidence(leased(Activity.IDLE, 0), **how), 1)[0] == "runtime_work_lease_active"
    assert said(Evidence(IDLE, [CHILD], **how), 1)[0] == "child_work_active"
    assert said(Evidence(Session(), **how), 1)[0] == "prompt_turn_unknown"


@pytest.mark.parametrize("activity", [Activity.PROMPTING, Activity.RECOVERING, Activity.ERROR])
def test_an_open_turn_holds_until_it_is_stale(activity):
    turn = Evidence(Session(activity, 0, 0))
    assert said(turn, 2 * HOUR - 1) == ("prompt_turn_active", 2 * HOUR)
    assert said(turn, 2 * HOUR) == ("prompt_turn_stale", None)


def test_a_turn_never_goes_stale_without_a_work_clock_or_with_the_limit_off():
    assert said(Evidence(Session(Activity.PROMPTING, activity_at=0)), 99 * HOUR) == (
        "prompt_turn_active",
        None,
    )
    assert said(Evidence(PROMPTING), 99 * HOUR, stale_turn=0) == ("prompt_turn_active", None)


def test_a_completed_tasks_open_turn_holds_until_it_is_quiet():
    completed = Evidence(PROMPTING, task_done=True, task_ended_at=MINUTE)
    assert said(completed, T) == ("prompt_turn_active", MINUTE + T)
    assert said(completed, MINUTE + T) == ("completed_prompt_stale", None)


@pytest.mark.parametrize(
    "evidence",
    [
        Evidence(Session()),
        Evidence(Session(Activity.IDLE)),
        Evidence(Session(Activity.PROMPTING), task_done=True),
        Evidence(IDLE, child_work=None),
    ],
)
def test_missing_evidence_is_inconclusive_however_long_it_lasts(evidence):
    verdict = classify(evidence, 999 * HOUR)
    assert (verdict.idle, verdict.conclusive, verdict.retry_at) == (False, False, None)


def test_every_blocker_is_listed_and_the_first_row_gives_the_reason():
    verdict = classify(Evidence(leased(Activity.PROMPTING, 0, MINUTE), [CHILD]), 2 * MINUTE)
    assert (verdict.reason, verdict.retry_at) == ("runtime_work_lease_active", 6 * MINUTE)
    assert [(each.source, each.since, each.until) for each in verdict.blockers] == [
        ("tool", 0, 5 * MINUTE),
        ("tool", MINUTE, 6 * MINUTE),
        ("child_task", None, None),
        ("prompt", 0, MINUTE + 2 * HOUR),
    ]


def test_after_an_outage_a_lease_holds_once_more_and_is_not_yet_called_lapsed():
    evidence = Evidence(leased(Activity.IDLE, 0), resumed_at=8 * HOUR)
    during, after = classify(evidence, 8 * HOUR + 5 * MINUTE - 1), classify(evidence, 8 * HOUR + 5 * MINUTE)
    assert (during.reason, during.lapsed) == ("runtime_work_lease_active", ())
    assert (after.reason, [lapse.bound for lapse in after.lapsed]) == ("idle", ["expiry"])


def test_an_outage_gives_no_grace_to_a_session_that_had_nothing_in_flight():
    assert said(Evidence(IDLE, resumed_at=HOUR), HOUR) == ("idle", None)


def test_a_workspace_waits_for_its_last_session_and_names_the_gravest_reason():
    def of(*sessions):
        return combine([classify(Evidence(session), T) for session in sessions])

    early, late = Session(Activity.IDLE, work_at=1), Session(Activity.IDLE, work_at=9)
    assert of(IDLE, IDLE).idle
    assert (of(IDLE, late, early).retry_at, len(of(late, early).blockers)) == (T + 9, 1)
    assert [each.reason for each in of(late, PROMPTING, Session()).blockers] == [
        "prompt_turn_unknown",
        "prompt_turn_active",
    ]


@pytest.mark.parametrize("child_work", [None, {"outcome": "ok"}, {"outcome": "ok", "activeWaitCount": 0}])
def test_a_question_that_leaves_out_its_children_is_inconclusive(child_work):
    state = {"activity": "idle", "activityAt": 0}
    assert ask(state).idle
    assert ask(state, childWork=child_work).reason == "child_work_unknown"


@pytest.mark.parametrize("work", [{"runtimeWorkState": "active"}, {"runtimeWorkCount": 2}])
def test_a_questions_work_holds_and_without_its_time_is_inconclusive(work):
    state = {"activity": "idle", "activityAt": 0, **work}
    assert ask({**state, "runtimeWorkUpdatedAt": HOUR}).reason == "runtime_work_lease_active"
    assert ask(state).reason == "prompt_turn_unknown"


def test_max_work_applies_to_a_question_that_knows_when_the_work_opened():
    state = {"activity": "idle", "activityAt": 0, "runtimeWorkState": "active"}
    state |= {"runtimeWorkUpdatedAt": 8 * HOUR, "runtimeWorkProgressAt": 8 * HOUR}
    assert not ask(state, 8 * HOUR).idle
    assert [each.bound for each in ask({**state, "runtimeWorkOpenedAt": 0}, 8 * HOUR).lapsed] == ["max_work"]
