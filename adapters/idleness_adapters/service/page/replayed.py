"""Replayed traces as one page that needs no other file. It is written piece by piece, as they are read."""

import json
from collections.abc import Iterable, Iterator

from idleness import Policy
from idleness_adapters.service.page import asset
from idleness_adapters.service.page.spans import sleep_span, work_span
from idleness_adapters.text import policies, sentences
from idleness_adapters.traces.recording import Line
from idleness_adapters.traces.replay import Replay, Sleep

_SETTINGS = "idle_after", "ceiling", "max_work", "settle", "stale_turn"
"""Those that bear on a replay."""


def replay_page(traces: Iterable[tuple[str, Iterable[Line]]], policy: Policy) -> Iterator[str]:
    head, middle, tail = asset("replay.html").split("/* insert */")
    yield f"{head}{asset('page.css')}{middle}{asset('dom.js')}{asset('timeline.js')}\n"
    yield f"const policy = {_in_script(policies.describe(policy, _SETTINGS))};\nconst traces = [\n"
    for name, lines in traces:
        yield from _trace(name, lines, policy)
    yield f"];{tail}"


def _trace(name: str, lines: Iterable[Line], policy: Policy) -> Iterator[str]:
    last_line_at = 0

    def noting_the_last() -> Iterator[Line]:
        nonlocal last_line_at
        for line in lines:
            last_line_at = max(last_line_at, line[0])
            yield line

    yield '{"spans": [\n'
    for event in (replay := Replay(noting_the_last(), policy)):
        if isinstance(event, Sleep):
            why = sentences.slept(event.reason, event.lapsed)
            span = sleep_span(event.at, event.until, why, "unprompted" if event.unprompted else "sleep")
        else:
            span = work_span(event.source, event.since, event.until, event.lapsed)
        yield f"{_in_script(span.to_dict())},\n"
    rest = {
        "name": name,
        "since": replay.began_at,
        "focus": (None, last_line_at),
        "now": replay.ended_at,
        "remark": replay.remark,
        "totals": {"idleness": replay.totals.in_words(), "turn-end timer": replay.timer.in_words()},
    }
    yield f"], {_in_script(rest)[1:]},\n"


def _in_script(value: object) -> str:
    """With no `<` in it, a name cannot end the script."""
    return json.dumps(value).replace("<", "\\u003c")
