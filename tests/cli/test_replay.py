import gc
import itertools
import json
import sys
import tracemalloc
from pathlib import Path

import pytest

from idleness import Policy
from idleness_adapters.traces.recording import read_trace
from idleness_adapters.traces.replay import Replay

TRACE = Path(__file__).parents[1] / "data/traces/codex/outlives-turn.jsonl"
CLEAN = TRACE.read_bytes()
LINES = CLEAN.splitlines(keepends=True)


@pytest.fixture
def replay(idleness):
    def run(data, *options, code=0):
        Path("trace").write_bytes(data)
        return idleness("replay", "trace", "--idle-after", "2s", *options, code=code).output

    return run


def test_the_timeline_shows_the_call_that_a_timer_would_have_cut_off(replay):
    timeline, totals = replay(CLEAN).split("\n\n")
    assert [line[27:].strip() for line in timeline.splitlines()[1:]] == [
        "turn",
        "a tool call",
        "asleep: nothing is owed",
    ]
    assert [line.split()[-1] for line in totals.splitlines()] == ["UNPROMPTED", "0", "1"]


def test_the_policy_moves_the_final_sleep(replay):
    soon, late = (json.loads(replay(CLEAN, "--json", "--idle-after", each)) for each in ("2s", "1h"))
    assert late["sleeps"][-1]["at"] - soon["sleeps"][-1]["at"] == 3_598_000


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLEAN,
        CLEAN.replace(b"\n", b"\r\n"),
        b"\n" + CLEAN.replace(b"\n", b"\n \n"),
        CLEAN.rstrip(),
        CLEAN + LINES[3][:40],
        CLEAN + b'{"at": 1, "text": "\xc3',
    ],
    ids=["mark", "crlf", "blank lines", "no last newline", "cut off", "cut in a character"],
)
def test_a_trace_as_people_save_it_reads_like_a_clean_one(replay, saved):
    assert replay(saved, "--json") == replay(CLEAN, "--json")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINES[3][:40], "JSON"),
        (b"hello", "not JSON"),
        (b"[]", '"at"'),
        (b'{"at": "noon", "from": "agent", "message": {}}', '"at"'),
        (b'{"at": 1, "from": "me", "message": {}}', '"from"'),
        (b'{"at": 1, "from": "agent"}', '"message"'),
    ],
)
def test_any_other_bad_line_is_named_by_file_and_number(replay, line, cause):
    error = replay(b"".join([*LINES[:2], line + b"\n", *LINES[2:]]), code=2)
    assert cause in error.partition("trace, line 3: ")[2]


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (b'{"at": 1800000000000,, "from": "}{"}', "not JSON"),
        (LINES[3][:40] + b"\n", "JSON"),
        (b'{"at": 1800000000, "from": "agent", "message": {}}', "epoch seconds"),
        (b'{"at": 1800000000.25, "from": "agent", "message": {}}', "epoch"),
    ],
)
def test_a_last_line_that_is_whole_is_not_forgiven(replay, last, cause):
    assert cause in replay(CLEAN + last, code=2).partition(f"trace, line {len(LINES) + 1}: ")[2]


def test_the_totals_do_not_give_a_sleep_with_no_end_a_length(replay):
    assert "from the end on" in replay(CLEAN).splitlines()[-2]


def test_an_empty_trace_says_so(replay):
    assert "It is empty." in replay(b"")


def test_a_longer_trace_needs_no_more_memory():
    lines = list(read_trace(str(TRACE)))

    long = ((at + 60_000 * n, sender, message) for n in range(500) for at, sender, message in lines)
    replay, held = Replay(long, Policy(idle_after="2s")), {}
    tracemalloc.start()
    try:
        for _ in replay:
            if replay.totals.sleeps in (100, 499):
                gc.collect()
                held[replay.totals.sleeps] = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held[499] - held[100] < 20_000  # Keeping each sleep alone would take more.


def test_a_line_without_end_is_refused(idleness):
    assert "line 1: longer than the limit" in idleness("replay", "/dev/zero", code=2).output


@pytest.mark.parametrize("answered", [True, False])
def test_a_line_costs_no_more_for_there_being_many_sessions(answered):
    def calls_made(sessions):
        lines, calls = [], itertools.count()
        for id in range(sessions):
            lines.append(
                (id, "client", {"id": id, "method": "session/prompt", "params": {"sessionId": f"s{id}"}})
            )
            lines += [(id, "agent", {"id": id, "result": {}})] * answered
        sys.setprofile(lambda *_: next(calls))
        try:
            assert len(list(Replay(lines, Policy()))) == sessions + 1
        finally:
            sys.setprofile(None)
        return next(calls)

    assert calls_made(400) < 4.5 * calls_made(100)
