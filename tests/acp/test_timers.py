"""Each agent's timers, from its own words to a lease on each firing."""

import time
from datetime import datetime

import pytest

from idleness.durations import DAY, HOUR, MINUTE, SECOND, parse_duration
from idleness_adapters.acp.dialects import dialects
from idleness_adapters.acp.timers import Firing
from tests.acp.talk import Talk

START = Talk().now
"""Friday 15 January 2027, 08:00 UTC."""


@pytest.fixture(autouse=True)
def zone(monkeypatch):
    def move_to(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    move_to("UTC")
    yield move_to
    monkeypatch.undo()
    time.tzset()


class Beating(Talk):
    """With a clock that beats, as the proxy's does."""

    def __init__(self, agent, **policy):
        super().__init__(agent, **policy)
        self.wait("0s")

    @property
    def alarms(self):
        return {key: each for key, each in self.monitor.sessions["s"].leases.items() if each.rings_at}

    @property
    def firings(self):
        return [Firing(each.rings_at, each.until - self.policy.settle) for each in self.alarms.values()]

    def wait(self, duration):
        super().wait(duration)
        self.monitor.advance(self.now)


def use(talk, **fields):
    talk.start_turn()
    id = f"call {talk.monitor.changes}"
    talk.call(id, "in_progress", rawInput=fields.pop("rawInput", {}), _meta=fields.get("_meta"))
    talk.call(id, fields.pop("status", "completed"), **fields)
    talk.end_turn()


def claude(talk, cron, recurring=True, **response):
    meta = {"claudeCode": {"toolName": "CronCreate", "toolResponse": {"id": "j1", **response}}}
    use(talk, rawInput={"cron": cron, "recurring": recurring}, _meta=meta)


def qwen(talk, cron, recurring=True, expiry="Auto-expires after 7 days.", **fields):
    given, content = {"cron": cron, "recurring": recurring}, [{"content": {"text": expiry}}]
    meta, output = {"toolName": "cron_create"}, f"Scheduled j1 ({cron})"
    use(talk, rawInput=given, _meta=meta, rawOutput=output, content=content, **fields)


def kimi(talk, cron, first, recurring="true"):
    output = f"id: J1\ncron: {cron}\nhumanSchedule: soon\nrecurring: {recurring}\nnextFireAt: {first}"
    use(talk, rawOutput=output)


def copilot(talk, words):
    talk.start_turn()
    talk.update("agent_message_chunk", content={"type": "text", "text": words})
    talk.end_turn()


def exactly(after):
    return Firing(START + after, START + after)


def test_a_timers_source_is_known_by_its_ending():
    sources = {source: words for each in dialects() for source, words in each.sources.items()}
    timers = {source for source, words in sources.items() if words == "a timer"}
    assert timers == {source for source in sources if source.endswith("_timer")}
    assert len(timers) == 4


def test_a_lease_lasts_until_its_firing_has_settled():
    talk = Beating("claude")
    claude(talk, "7 * * * *", nextFireAt=START + 9 * MINUTE)
    assert [each.until for each in talk.alarms.values()] == [START + 9 * MINUTE + talk.policy.settle]


def test_hundreds_of_far_off_timers_are_slept_through_and_none_is_missed():
    talk, times = Beating("claude"), [START + DAY + number * HOUR for number in range(300)]
    for at in times:
        claude(talk, "7 * * * *", recurring=False, id=str(at), nextFireAt=at)
    talk.wait("1m")
    assert {each.source for each in talk.monitor.sessions["s"].leases.values()} == {"claude_timer"}
    assert len(talk.alarms) < 20
    for at in times:
        assert min(each.rings_at for each in talk.alarms.values() if each.rings_at > talk.now) == at
        talk.wait(f"{at + 10 * MINUTE - talk.now}ms")


def test_a_recurring_timer_rolls_on_past_max_work_and_fires_once_more_after_it_expires():
    talk, keys = Beating("claude"), set()
    claude(talk, "7 * * * *", nextFireAt=START + 9 * MINUTE)
    talk.wait("9m")
    for hour in range(1, 7 * 24 + 1):
        assert talk.holders == ["claude_timer", "settling"]
        assert talk.firings == [exactly(hour * HOUR + 9 * MINUTE)]
        keys |= talk.alarms.keys()
        talk.wait("1h")
    assert len(keys) == 7 * 24
    talk.wait("2m")
    assert (talk.verdict.idle, talk.verdict.lapsed) == (True, ())


def test_a_timer_that_would_never_expire_lapses_after_a_week_so_that_the_user_is_told():
    talk = Beating("qwen-code")
    qwen(talk, "0 9 * * *", expiry="Never auto-expires.")
    for _ in range(8):
        talk.wait(f"{(talk.firings[0].latest - talk.now) // SECOND}s")
    assert (talk.firings, talk.now) == ([], START + 7 * DAY + 75 * MINUTE)
    talk.wait("30m")
    assert [each.source for each in talk.verdict.lapsed] == ["qwen_timer"]


def test_the_first_beat_narrows_a_lease_on_the_series_to_its_next_firing():
    talk = Talk("claude")
    claude(talk, "7 * * * *", nextFireAt=START + 9 * MINUTE)
    assert talk.verdict.retry_at > START + HOUR
    talk.monitor.advance(talk.now)
    [lease] = talk.monitor.sessions["s"].leases.values()
    assert lease.until == START + 9 * MINUTE + talk.policy.settle


def test_firings_missed_in_a_suspend_count_as_one():
    talk = Beating("claude")
    claude(talk, "7 * * * *", nextFireAt=START + 9 * MINUTE)
    talk.wait("5h")
    assert talk.firings == [exactly(5 * HOUR + 9 * MINUTE)]


@pytest.mark.parametrize(
    ("schedule", "cron", "recurring", "earliest", "latest"),
    [
        (claude, "7 * * * *", True, "7m", "37m"),
        (claude, "10,20 * * * *", True, "10m", "15m"),
        (claude, "*/5 * * * *", True, "4m45s", "4m45s"),
        (claude, "30 9 15 1 *", False, "1h28m30s", "1h30m"),
        (qwen, "7 * * * *", True, "7m", "13m"),
        (qwen, "0 9 * * 1", True, "3d1h", "3d1h15m"),
        (qwen, "31 9 15 1 *", False, "1h31m", "1h31m"),
    ],
)
def test_without_a_stated_time_a_firing_spans_the_agents_jitter(schedule, cron, recurring, earliest, latest):
    talk = Beating(schedule.__name__)
    schedule(talk, cron, recurring)
    assert talk.firings == [Firing(START + parse_duration(earliest), START + parse_duration(latest))]


def test_a_stated_lateness_is_not_trusted_for_another_period():
    talk = Beating("claude")
    claude(talk, "10,20 * * * *", nextFireAt=START + 11 * MINUTE)
    talk.wait("11m")
    assert talk.firings == [Firing(START + 20 * MINUTE, START + 45 * MINUTE)]


@pytest.mark.parametrize(
    ("now", "cron", "fires"),
    [
        ("2027-01-15T08:00Z", "7 9 * * *", "2027-01-15T09:07-05:00"),
        ("2027-03-13T12:00-05:00", "7 9 * * *", "2027-03-14T09:07-04:00"),
        ("2027-03-14T01:00-05:00", "7 2 * * *", "2027-03-15T02:07-04:00"),
        ("2027-11-07T01:50-04:00", "7 * * * *", "2027-11-07T01:07-05:00"),
    ],
)
def test_a_cron_is_in_local_time_also_when_the_clocks_change(zone, now, cron, fires):
    zone("EST5EDT,M3.2.0,M11.1.0")
    talk = Beating("qwen")
    talk.now = round(datetime.fromisoformat(now).timestamp() * SECOND)
    qwen(talk, cron, recurring=False)
    assert talk.firings[0].latest == datetime.fromisoformat(fires).timestamp() * SECOND


@pytest.mark.parametrize("cron", [None, 7, "", "@daily", "61 * * * *", "0 0 31 2 *", "* * * * * *"])
def test_a_timer_whose_time_cannot_be_told_lapses_at_the_ceiling(cron):
    talk = Beating("qwen")
    qwen(talk, cron)
    talk.wait("29m")
    assert (talk.holders, talk.firings) == (["qwen_timer"], [])
    talk.wait("1m")
    assert [each.source for each in talk.verdict.lapsed] == ["qwen_timer"]


def test_a_call_that_failed_sets_no_timer():
    talk = Beating("qwen")
    qwen(talk, "7 * * * *", status="failed")
    assert talk.holders == []


def test_each_of_qwens_wakeups_replaces_the_last_and_can_be_deleted():
    talk = Beating("qwen")
    for id, minute in ("w1", 10), ("w2", 20):
        output = f"Loop wakeup {id} scheduled for 2027-01-15T08:{minute}:00.000Z — a reason"
        use(talk, _meta={"toolName": "loop_wakeup"}, rawOutput=output)
    assert talk.firings == [exactly(20 * MINUTE)]
    use(talk, _meta={"toolName": "cron_delete"}, rawOutput="Cancelled w2")
    assert talk.holders == []


def test_kimis_silent_turn_holds_to_the_ceiling_from_when_it_can_begin():
    talk = Beating("kimi")
    kimi(talk, "5 8 15 1 *", "2027-01-15T09:05:00.000+01:00", recurring="false")
    talk.start_turn()
    talk.wait("10m")
    talk.end_turn()
    talk.wait("1s")
    talk.wait("29m")
    assert talk.holders == ["acp_turn"]
    talk.wait("1m")
    assert talk.holders == []


def test_each_of_kimis_silent_turns_is_held_however_long_the_series():
    talk = Beating("kimi")
    kimi(talk, "0 * * * *", "2027-01-15T09:00:00.000+00:00")
    for _ in range(10):
        talk.wait("1h")
        assert talk.holders == ["acp_turn", "kimi_timer", "settling"]


def test_with_no_beat_the_timers_own_lease_covers_a_silent_turn():
    talk = Talk("kimi")
    kimi(talk, "5 8 15 1 *", "2027-01-15T08:05:00.000+00:00", recurring="false")
    talk.wait("35m")
    assert talk.holders == ["kimi_timer"]
    talk.wait("10s")
    assert talk.holders == []


def test_copilots_interval_may_count_from_the_end_of_its_turn():
    talk = Beating("Copilot")
    copilot(talk, "Scheduled #1 every 1h 30m → Check.\nRun /every to manage scheduled prompts.")
    talk.wait("90m")
    talk.wait("2m")
    talk.say()
    assert talk.firings == [Firing(START + 3 * HOUR, START + 3 * HOUR + 2 * MINUTE)]


@pytest.mark.parametrize(
    ("words", "after"),
    [
        ("Scheduled #3 after 1d → Check.\nRun /after to manage scheduled prompts.", DAY),
        (
            "Scheduled #7 at Jan 16, 9:00 AM → Check.\nNext run: Jan 16, 9:00 AM\nRun /after to manage it.",
            25 * HOUR,
        ),
        (
            "Scheduled #5 At 08:00 → Check.\nNext run: Jan 1, 8:00\u202fAM\nRun /every to manage it.",
            351 * DAY,
        ),
        ("Created self-paced schedule #9 — running now.\nRun /every to view or cancel it.", None),
    ],
)
def test_copilots_other_ways_to_confirm_a_timer(words, after):
    talk = Beating("Copilot")
    copilot(talk, words)
    assert (talk.holders, talk.firings) == (["copilot_timer"], [exactly(after)] if after else [])


def test_a_recurring_timer_of_which_only_one_firing_is_known_then_lapses():
    talk = Beating("Copilot")
    copilot(talk, "Scheduled #6 At 14:30 → Check.\nNext run: Jan 15, 2:30 PM\nRun /every to manage it.")
    talk.wait("6h30m")
    talk.wait("30m")
    assert "copilot_timer" in [each.source for each in talk.verdict.lapsed]


@pytest.mark.parametrize(("lists_work", "holders"), [(True, []), (False, ["acp_turn"])])
def test_the_turn_of_qwens_timer_is_guessed_at_only_if_no_list_shows_it(lists_work, holders):
    talk = Talk("qwen")
    qwen(talk, "1 * * * *", recurring=False)
    if lists_work:  # Its first list may come only after the timer was set.
        sessions = [{"sessionId": "s", "holds": []}]
        talk.send("agent", method="qwen/notify/channel/active-work", params={"sessions": sessions})
    talk.wait("1m")
    talk.update("user_message_chunk", _meta={"source": "cron"})
    talk.wait("1m")
    assert talk.holders == holders
