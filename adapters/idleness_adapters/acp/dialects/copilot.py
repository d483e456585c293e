"""Copilot CLI.

Its shells and subagents keep the turn open, but its timers are commands, with no tool call. Over ACP nothing
cancels one, short of closing the session.
"""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any, ClassVar

from idleness.durations import DAY, SECOND, Duration, Instant, parse_duration
from idleness_adapters.acp.dialects import Dialect
from idleness_adapters.acp.jsonrpc import Json, part
from idleness_adapters.acp.redaction import OTHER, Shape
from idleness_adapters.acp.timers import TimerRules

TIMER = "copilot_timer"

_SCHEDULER = TimerRules(TIMER, unseen_turns=True)
_RELATIVE = re.compile(r"Scheduled #(\d{1,9}) (after|every) (\d[\ddhms ]{0,20}[dhms]) →")
_OTHERWISE = re.compile(r"(?:Scheduled|Created self-paced schedule) #(\d{1,9}) ")
"""One that was asked for in words. Its cron is only described, so no firing after the first can be told."""
_LAST_LINES = re.compile(
    r"(?:\nNext run: (\w{3} \d\d?, \d\d?:\d\d\s[AP]M))?\nRun /(after|every) to [\w ]+\.$"
)


def _timer_in(words: Any) -> str:
    """What a recording keeps of speech."""
    if not isinstance(words, str):
        return OTHER
    if found := _RELATIVE.match(words):
        return found[0]
    if (found := _OTHERWISE.match(words)) and (last := _LAST_LINES.search(words[-128:])):
        return found[0] + last[0].partition(" to ")[0] + " to see."
    return OTHER


class Copilot(Dialect):
    name = "copilot"
    own_programs = ("copilot",)
    shell_keeps_folder = shell_keeps_variables = False
    sources: ClassVar = {TIMER: "a timer"}
    reads: ClassVar[dict[str, Shape]] = {"update": {"content": {"text": _timer_in}}}

    def spoke(self, update: Json) -> None:
        if not self.named:
            return
        words, timers, now = _timer_in(part(update, "content").get("text")), self.track.timers, self.track.now
        if found := _RELATIVE.match(words):
            delay, recurring = _duration(found[3]), found[2] == "every"
            at = now + delay if delay else None
            timers.set(_SCHEDULER, found[1], at=at, every=delay if recurring else None, recurring=recurring)
        elif (found := _OTHERWISE.match(words)) and (last := _LAST_LINES.search(words)):
            timers.set(_SCHEDULER, found[1], at=_next_run(last[1], now), recurring=last[2] == "every")


def _duration(words: str) -> Duration | None:
    with suppress(ValueError):
        return parse_duration(words)
    return None


def _next_run(words: str | None, now: Instant) -> Instant | None:
    """It is in local time, and has no year."""
    for years_ahead in 0, 1:
        with suppress(ValueError, OverflowError, OSError):
            year = datetime.fromtimestamp(now / SECOND).year + years_ahead
            at = round(datetime.strptime(f"{year} {words}", "%Y %b %d, %I:%M %p").timestamp() * SECOND)
            if at > now - DAY:
                return at
    return None
