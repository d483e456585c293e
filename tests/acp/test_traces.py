"""The recordings of real agents: as they are, as `--record` keeps them, and mangled."""

import json
import random
import re
from pathlib import Path

import pytest

from idleness import Policy
from idleness_adapters.acp.monitor import Monitor
from idleness_adapters.traces.recording import Recorder, read_trace
from idleness_adapters.traces.replay import Replay, Sleep

TRACES = sorted((Path(__file__).parents[1] / "data/traces").glob("*/*.jsonl"))
POLICY = Policy(idle_after="2s")
SECRET = "hunter2 /home/me"

each_trace = pytest.mark.parametrize("path", TRACES, ids=lambda path: f"{path.parent.name}/{path.stem}")


def sleeps(lines):
    return [event for event in Replay(lines, POLICY) if isinstance(event, Sleep)]


def recorded(lines, path):
    recorder = Recorder(path)
    for at, sender, message in lines:
        recorder.add(sender, message, at)
    recorder.flush()
    return path


def changed(value, change):
    """`value`, with `change` applied to everything in it, from the inside out."""
    if isinstance(value, dict):
        value = {name: changed(each, change) for name, each in value.items()}
    elif isinstance(value, list):
        value = [changed(each, change) for each in value]
    return change(value)


def test_no_recording_is_missing():
    assert len(TRACES) == 119


@each_trace
def test_no_sleep_interrupts_work_or_comes_late(path):
    truth = json.loads(path.with_suffix(".truth.json").read_text())
    times = [sleep.at for sleep in sleeps(read_trace(str(path)))]
    assert [at for at in times for start, end in truth["stay_awake"] if start <= at < end] == []
    assert truth["stay_awake"][-1][1] <= times[-1] <= truth["asleep_by"]


@each_trace
def test_a_recording_gives_the_same_decisions_as_the_full_traffic(path, tmp_path):
    def decisions(trace):
        return [
            (each.at, each.until, each.reason, each.unprompted, [lapse.source for lapse in each.lapsed])
            for each in sleeps(read_trace(str(trace)))
        ]

    assert decisions(recorded(read_trace(str(path)), tmp_path / "recorded")) == decisions(path)


def test_a_recording_holds_nothing_but_the_protocols_words_and_opaque_ids(tmp_path):
    lines = [line for path in TRACES for line in read_trace(str(path))]
    planted = [
        (at, sender, changed(message, lambda value: f"{value} {SECRET}" if isinstance(value, str) else value))
        for at, sender, message in lines
    ]
    assert "hunter2" not in recorded(planted, tmp_path / "planted").read_text()

    kept = set(re.findall(r':"([^"]*)"', recorded(lines, tmp_path / "real").read_text()))
    readable = {each for each in kept if not re.search("[0-9a-f]{20}$", each)}
    assert "session/prompt" in readable
    id, time, cron = "[0-9a-f]{20}", r"[\dT:.Z+-]+", r"[\d* ]+"
    phrases = "|".join(
        [
            rf"Background shell {id} started|Scheduled {id} \(|Loop wakeup {id} scheduled for {time}",
            rf"id: {id}\\ncron: {cron}\\nrecurring: \w+\\nnextFireAt: {time}|Deleted cron job {id}\.",
            rf"Scheduled #1 (after|every) \d+s \\u2192|Auto-expires after 7 days|{cron}|\\",
            r"\*\*output:\*\* Background process started",
        ]
    )
    assert [each for each in readable if not re.fullmatch(rf"\??|[$_]?[A-Za-z_/-]+|{phrases}", each)] == []


@pytest.mark.parametrize("seed", range(4))
def test_mangled_traffic_never_crashes_the_fold_or_holds_past_a_bound(seed):
    chance, junk = random.Random(seed), [None, 7, -1.5, 1e300, True, "", "x", [], [None], {}, {"a": []}]

    def mangle(value):
        return chance.choice(junk) if chance.random() < 0.01 * seed else value

    for path in TRACES:
        lines = list(read_trace(str(path)))
        mixed = [line for line in lines for _ in range(chance.choice([0, 1, 1, 1, 2]))]
        mixed.sort(key=lambda line: line[0] + chance.gauss(0, 2000))
        replay = Replay([(at, who, changed(message, mangle)) for at, who, message in mixed], POLICY)
        list(replay)
        assert replay.verdict.idle, path
        assert replay.ended_at <= lines[-1][0] + POLICY.max_work + POLICY.idle_after, path


@pytest.mark.parametrize("seed", range(20))
def test_no_order_of_updates_revives_a_finished_call(seed):
    chance, monitor, finished, begun = random.Random(seed), Monitor(POLICY), set(), set()
    for now in range(300):
        call = str(chance.randrange(40))
        kind = chance.choice(["tool_call", "tool_call_update", "tool_call_content_chunk"])
        status = chance.choice([None, "pending", "in_progress", "in_progress", "completed", "failed"])
        update = {"sessionUpdate": kind, "toolCallId": call, "status": status}
        monitor.feed(
            "agent", {"method": "session/update", "params": {"sessionId": "s", "update": update}}, now
        )
        (finished if status in ("completed", "failed") else begun).add(call)
        calls = [each for each in monitor.sessions["s"].leases.values() if each.source == "acp_tool_call"]
        assert len(calls) == len(begun - finished)
