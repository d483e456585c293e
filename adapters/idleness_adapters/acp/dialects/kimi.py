"""Kimi Code. A turn that it starts by itself, after background work or for a timer, sends no update."""

import re
from typing import Any, ClassVar

from idleness.durations import DAY, MINUTE, SECOND
from idleness_adapters.acp.dialects import Dialect, ToolCall
from idleness_adapters.acp.jsonrpc import Json, text
from idleness_adapters.acp.redaction import OTHER, Shape, opaque
from idleness_adapters.acp.timers import TimerRules, cron_in, instant

TIMER = "kimi_timer"

_SCHEDULER = TimerRules(
    TIMER, late_share=0.1, late_limit=15 * MINUTE, early=90 * SECOND, expires=7 * DAY, unseen_turns=True
)
_CREATED = re.compile(
    r"id: (\w+)\ncron: (.*)\n(?:humanSchedule: .*\n)?recurring: (true|false)\nnextFireAt: ([\dT:.Z+-]{0,35})"
)
_DELETED = re.compile(r"Deleted cron job (\w+)\.")


def _timer_in(output: Any) -> str:
    """What a recording keeps of a call's output."""
    if not isinstance(output, str):
        return OTHER
    if made := _CREATED.match(output):
        return f"id: {opaque(made[1])}\ncron: {cron_in(made[2])}\nrecurring: {made[3]}\nnextFireAt: {made[4]}"
    deleted = _DELETED.match(output)
    return f"Deleted cron job {opaque(deleted[1])}." if deleted else OTHER


class Kimi(Dialect):
    name = "kimi"
    marks_mcp = True
    shell_keeps_folder = shell_keeps_variables = False
    mute_turns = True
    modes = ("plan", "default", "auto", "yolo")
    keeps_mode = True
    sources: ClassVar = {TIMER: "a timer"}
    reads: ClassVar[dict[str, Shape]] = {"update": {"rawOutput": _timer_in}}

    def call(self, call: ToolCall, update: Json, status: str | None) -> None:
        if not self.named or status != "completed" or call.kind == "execute":
            return
        output = text(update, "rawOutput") or ""
        if made := _CREATED.match(output):
            self.track.timers.set(
                _SCHEDULER, made[1], at=instant(made[4]), cron=made[2], recurring=made[3] == "true"
            )
        elif deleted := _DELETED.match(output):
            self.track.timers.cancel(deleted[1])

    @classmethod
    def keeps_answer(cls, option: Json) -> bool:
        return True
