"""Claude's timers: crons, and the one wake-up that a session may have."""

import re
from typing import Any

from idleness.durations import DAY, MINUTE, SECOND
from idleness_adapters.acp.dialects import ToolCall
from idleness_adapters.acp.jsonrpc import Json, number, part, text
from idleness_adapters.acp.redaction import OTHER, Shape, opaque, scalar
from idleness_adapters.acp.timers import TimerRules, cron_in
from idleness_adapters.acp.track import Track

TIMER = "claude_timer"
TIMER_TOOLS = ("CronCreate", "CronDelete", "ScheduleWakeup")

INPUT: dict[str, Shape] = {
    "id": opaque,
    "cron": cron_in,
    **dict.fromkeys(("recurring", "stop", "delaySeconds"), scalar),
}
RESPONSE: dict[str, Shape] = {
    "id": opaque,
    **dict.fromkeys(("recurring", "nextFireAt", "scheduledFor"), scalar),
}

_SCHEDULER = TimerRules(TIMER, late_share=0.5, late_limit=30 * MINUTE, early=90 * SECOND, expires=7 * DAY)
_INTERVALS = {"*/5 * * * *": 5 * MINUTE - 15 * SECOND}
"""It runs this one from each firing, a little short, to keep its prompt in the API's cache."""
_CREATED = re.compile(r"Scheduled [\w-]+ (?:task|job) (\w+)")
"""Where there is no `toolResponse`, as under v2, only the tool's own words give a cron's id."""
WAKEUP = "wake-up"


def output(value: Any) -> str:
    """What a recording keeps of a call's output."""
    created = _CREATED.match(value) if isinstance(value, str) else None
    return f"Scheduled a task {opaque(created[1])}" if created else OTHER


def read(track: Track, tool: str, call: ToolCall, update: Json, status: str | None) -> None:
    facts = call.notes
    for given in part(update, "rawInput"), part(update, "_meta", "claudeCode", "toolResponse"):
        facts.update((name, given[name]) for name in (*INPUT, *RESPONSE) if name in given)
    if status == "completed":
        created = _CREATED.match(text(update, "rawOutput") or "")
        called(track, tool, facts, created[1] if created else call.id)


def called(track: Track, tool: str, facts: Json, name: str) -> None:
    """A call has succeeded. `facts` are its input and its response, and `name` is for a cron with no id."""
    if tool == "CronDelete":
        track.timers.cancel(text(facts, "id"))
    elif tool == "CronCreate":
        cron, recurring = text(facts, "cron"), facts.get("recurring") is not False
        track.timers.set(
            _SCHEDULER,
            text(facts, "id") or name,
            at=number(facts, "nextFireAt"),
            cron=cron,
            every=_INTERVALS.get(cron or "") if recurring else None,
            recurring=recurring,
        )
    elif facts.get("stop"):
        track.timers.cancel(WAKEUP)
    else:
        at, delay = number(facts, "scheduledFor"), number(facts, "delaySeconds")
        if at is None and delay is not None:
            # Claude keeps the delay between a minute and an hour, and fires by the next whole minute.
            at = track.now + min(max(delay * SECOND, MINUTE), 60 * MINUTE) + MINUTE
        track.timers.set(_SCHEDULER, WAKEUP, at=at)
