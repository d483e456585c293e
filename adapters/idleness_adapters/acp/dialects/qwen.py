"""Qwen Code, whose subagents run in the background by default.

A task's start shows in its call's result, and its end in a chunk of speech. With the opt-in it also lists its
live work, again and again.
"""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, ClassVar

from idleness.durations import DAY, MINUTE, SECOND
from idleness_adapters.acp.dialects import Cleared, Dialect, ToolCall
from idleness_adapters.acp.jsonrpc import Json, part, parts, text
from idleness_adapters.acp.methods import PERMISSION
from idleness_adapters.acp.redaction import OTHER, Shape, one_of, opaque, scalar
from idleness_adapters.acp.timers import TimerRules, cron_in, instant
from idleness_adapters.acp.track import Track, bounded

LISTED, STARTED, TIMER = "qwen_task", "qwen_background", "qwen_timer"

_OPT_IN, _ACTIVE_WORK = "qwen.daemon.activeWorkHeartbeat", "qwen/notify/channel/active-work"
_CATEGORIES = ["agent", "notification", "shell", "session", "workflow"]
_COMMANDS = "commands"
"""Stands for shells or monitors whose calls were not seen, such as a subagent's."""
_SHELL = re.compile(r"Background shell (\w+) started")
_MONITOR = re.compile(r"Monitor started: .*\((mon_\w+)\)$", re.DOTALL)
_CRON = re.compile(r"Scheduled (\w+) \(")
_WAKEUP = re.compile(r"Loop wakeup (\w+) scheduled for (\d[\dT:.Z+-]{9,34})")
_CANCELLED = re.compile(r"Cancelled (\w+)$")
_TIMERS_PROMPTS = ("cron", "loop")
_USUAL_EXPIRY = "Auto-expires after 7 days"
_INPUT: Shape = {"cron": cron_in, "recurring": scalar}
_SCHEDULER = TimerRules(TIMER, late_share=0.1, late_limit=15 * MINUTE, early=90 * SECOND)
_ANNOUNCES = {
    "qwen/notify/session/mode-update": "current_mode_update",
    "qwen/notify/session/model-update": "current_model_update",
}


def _kept_of(output: Any) -> str:
    """What a recording keeps of a call's output."""
    if not isinstance(output, str):
        return OTHER
    if found := _MONITOR.match(output):
        return f"Background shell {opaque(found[1])} started"  # It is read alike, and has no description.
    for pattern in _SHELL, _CRON, _WAKEUP, _CANCELLED:
        if found := pattern.match(output):
            return f"{output[: found.start(1)]}{opaque(found[1])}{output[found.end(1) : found.end()]}"
    return OTHER


def _expiry_in(result: Any) -> str:
    """A setting can change it, or turn it off."""
    return _USUAL_EXPIRY if isinstance(result, str) and _USUAL_EXPIRY in result[:512] else OTHER


class Qwen(Dialect):
    name = "qwen"
    shell_keeps_folder = shell_keeps_variables = False
    clears = ("/clear", "/new", "/reset")
    follows_tasks = knows_turns = True
    sources: ClassVar = {LISTED: "a background task", STARTED: "a background task", TIMER: "a timer"}
    reads: ClassVar[dict[str, Shape]] = {
        "sessions": {
            "sessionId": opaque,
            "hasRunningBackgroundTasks": scalar,
            "holds": {"id": opaque, "category": one_of("shell")},
        },
        "toolCall": {"toolCallId": opaque, "rawInput": _INPUT},
        "update": {
            "rawInput": _INPUT,
            "rawOutput": _kept_of,
            "content": {"content": {"text": _expiry_in}},
            "_meta": {
                "toolName": one_of("cron_create", "cron_delete", "loop_wakeup"),
                "source": one_of("background_task_completed", *_TIMERS_PROMPTS),
                "backgroundTask": {"taskId": opaque, "toolUseId": opaque},
            },
        },
    }

    def __init__(self, track: Track, named: bool) -> None:
        super().__init__(track, named)
        self._lists_work = False
        self._wakeup: str | None = None
        self._inputs: dict[str, Json] = {}
        """By call. One that needs permission has its input only in that request."""

    def notification(self, method: str, params: Json) -> None:
        if method in ("_qwencode/start_turn", "_qwencode/end_turn"):
            self.track.mark_turn(method.endswith("start_turn"), settle=True)
        elif method == _ACTIVE_WORK:
            for listed in parts(params, "sessions"):
                if listed.get("sessionId") == self.track.id:
                    self._read_list(listed)
        elif method == PERMISSION and self.named and (id := text(part(params, "toolCall"), "toolCallId")):
            self._inputs[id] = part(params, "toolCall", "rawInput")
            bounded(self._inputs, 64)

    def _read_list(self, listed: Json) -> None:
        """It lists all its shells as one, and monitors not at all. So each has the lease of its call."""
        track = self.track
        if not isinstance(listed.get("holds"), list):
            return track.replace(LISTED, None)
        self._lists_work, holds = True, parts(listed, "holds")
        names = [text(each, "id") for each in holds if each.get("category") != "shell"]
        runs = listed.get("hasRunningBackgroundTasks") is True
        if not (runs or holds):
            for task in list(track.live(STARTED)):
                track.end(STARTED, task)
        elif (len(names) < len(holds) or not names) and not track.live(STARTED):
            names.append(_COMMANDS)
        return track.replace(LISTED, names)

    def call(self, call: ToolCall, update: Json, status: str | None) -> None:
        if not self.named:
            return
        given = part(update, "rawInput") or self._inputs.pop(call.id, {}) or call.notes.get("given", {})
        call.notes["given"], call.command = given, call.command or text(given, "command")
        if status != "completed":
            return
        output, track = text(update, "rawOutput") or "", self.track
        self._read_timers(call, update, output)
        command = _SHELL.match(output) or _MONITOR.match(output)
        if command or (call.background and not self._lists_work):
            task = command[1] if command else call.id
            track.open(STARTED, task)
            track.title(track.key(STARTED, task), call.command or call.title)
            track.end(LISTED, _COMMANDS, settle=False)

    def _read_timers(self, call: ToolCall, update: Json, output: str) -> None:
        """Its list has a timer's turn, but not the timer."""
        tool, timers = part(update, "_meta").get("toolName"), self.track.timers
        if tool == "cron_create":
            results = (part(each, "content").get("text") for each in parts(update, "content"))
            expires = 7 * DAY if _USUAL_EXPIRY in map(_expiry_in, results) else None
            given, made = call.notes["given"], _CRON.match(output)
            timers.set(
                replace(_SCHEDULER, expires=expires),
                made[1] if made else call.id,
                cron=text(given, "cron"),
                recurring=given.get("recurring") is not False,
            )
        elif tool == "loop_wakeup":
            timers.cancel(self._wakeup)  # Each replaces the last.
            made = _WAKEUP.match(output)
            self._wakeup = made[1] if made else call.id
            timers.set(_SCHEDULER, self._wakeup, at=instant(made[2]) if made else None)
        elif tool == "cron_delete" and (cancelled := _CANCELLED.match(output)):
            timers.cancel(cancelled[1])

    def update(self, kind: str, update: Json) -> None:
        # Only the list shows the end of a timer's turn.
        is_timers = kind == "user_message_chunk" and part(update, "_meta").get("source") in _TIMERS_PROMPTS
        if is_timers and self.named and not (self._lists_work or self.track.in_turn or self.track.replaying):
            self.track.expect_turn()

    def spoke(self, update: Json) -> None:
        if part(update, "_meta").get("source") == "background_task_completed":
            task = part(update, "_meta", "backgroundTask")
            for name in filter(None, (text(task, "taskId"), text(task, "toolUseId"))):
                self.track.end(STARTED, name)

    @classmethod
    def greeting_opt_in(cls, params: Json) -> Json:
        meta = {_OPT_IN: {"v": 1, "categories": _CATEGORIES}, **part(params, "_meta")}
        return {**params, "_meta": meta}

    @classmethod
    def wanted_after(cls, greeting: Json, method: str) -> bool:
        return method != _ACTIVE_WORK or _OPT_IN in part(greeting, "_meta")

    @classmethod
    def as_update(cls, method: str, params: Json) -> Json | None:
        return {**params, "sessionUpdate": _ANNOUNCES[method]} if method in _ANNOUNCES else None

    @classmethod
    def keeps_answer(cls, option: Json) -> bool:
        return True  # It stores those for commands. The one for edits is a change of mode.

    @classmethod
    async def find_cleared(cls, cleared: Cleared, call: Callable[[str, Json], Awaitable[Json]]) -> str | None:
        """Nothing names the new chat. But it is listed, and if it alone was made at that time, it is ours."""
        listed = parts(await call("session/list", {"cwd": cleared.cwd}), "sessions")
        made = [each for each in listed if cleared.since <= _created_at(each) <= cleared.until]
        return text(made[0], "sessionId") if len(made) == 1 else None


def _created_at(chat: Json) -> float:
    return instant(text(part(chat, "_meta"), "createdAt")) or 0
