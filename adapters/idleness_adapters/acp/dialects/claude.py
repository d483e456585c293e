"""Claude. Its background work reports `completed` at once, so tool status says nothing of it.

With the opt-in, the SDK's own messages give the live tasks and the self-started turns. Without it, only
starts can be seen, and each holds to the ceiling.
"""

from typing import Any, ClassVar

from idleness_adapters.acp.dialects import Dialect, ToolCall, claude_timers
from idleness_adapters.acp.dialects.claude_timers import TIMER, TIMER_TOOLS
from idleness_adapters.acp.jsonrpc import Json, part, parts, text
from idleness_adapters.acp.redaction import Shape, one_of, opaque, present, scalar, word
from idleness_adapters.acp.track import Track

SDK_MESSAGE = "_claude/sdkMessage"
TASK = "claude_sdk"
GUESS = "claude_background"

_NEEDED = [
    {"type": "system", "subtype": subtype}
    for subtype in ("background_tasks_changed", "session_state_changed", "task_progress")
]
_TOOLS = one_of("Monitor", "TaskStop", *TIMER_TOOLS)
_TASK_ENDED = ("completed", "failed", "stopped", "killed")


class Claude(Dialect):
    name = "claude"
    own_programs, marks_mcp, shell_keeps_variables = ("claude",), True, False
    follows_tasks = knows_turns = True
    clears = ("/clear", "/new", "/reset")
    sources: ClassVar = {TASK: "a background task", GUESS: "a background task", TIMER: "a timer"}
    reads: ClassVar[dict[str, Shape]] = {
        "message": {
            **dict.fromkeys(("type", "subtype", "state", "status"), word),
            **{"task_id": opaque, "is_backgrounded": scalar, "tasks": {"task_id": opaque}},
        },
        "update": {
            "name": _TOOLS,
            "cost": present,
            "rawInput": {"task_id": opaque, **claude_timers.INPUT},
            "rawOutput": claude_timers.output,
            "_meta": {
                "_claude/model": present,
                "_claude/origin": {"producer": one_of("session-task")},
                "claudeCode": {
                    "toolName": _TOOLS,
                    "parentToolUseId": opaque,
                    "toolResponse": {
                        **dict.fromkeys(("backgroundTaskId", "taskId", "agentId"), opaque),
                        **{"isAsync": scalar, **claude_timers.RESPONSE},
                    },
                },
            },
        },
    }

    def __init__(self, track: Track, named: bool) -> None:
        super().__init__(track, named)
        self._lists_tasks = False
        self._awaited: set[str] = set()
        """Background subagents for which v1 keeps the prompt's turn open."""
        self._heard_back = False

    @classmethod
    def opt_in(cls, params: Json) -> Json:
        own = part(params, "_meta", "claudeCode").get("emitRawSDKMessages") or []
        if not isinstance(own, list):
            return params
        filters = [*own, *(needed for needed in _NEEDED if not _matches(own, needed))]
        claude = {**part(params, "_meta", "claudeCode"), "emitRawSDKMessages": filters}
        return {**params, "_meta": {**part(params, "_meta"), "claudeCode": claude}}

    @classmethod
    def wanted(cls, params: Json, method: str, notified: Json) -> bool:
        own = part(params, "_meta", "claudeCode").get("emitRawSDKMessages") or []
        return method != SDK_MESSAGE or not isinstance(own, list) or _matches(own, part(notified, "message"))

    @classmethod
    def stores(cls, params: Json) -> bool:
        options = part(params, "_meta", "claudeCode", "options")
        off = "no-session-persistence" in part(options, "extraArgs")
        return options.get("persistSession") is not False and not off

    @classmethod
    def keeps_answer(cls, option: Json) -> bool:
        # A rule goes to the project's settings, and a grant of files does not. Only the label tells which.
        return (text(option, "name") or "").startswith("Yes, and don't ask again for ")

    @classmethod
    def conversation_id(cls, value: Json) -> str | None:
        # Not `new_conversation_id` of `conversation_reset`, which cannot be resumed.
        message = part(value, "message")
        return text(message, "session_id") if message.get("subtype") == "session_state_changed" else None

    def notification(self, method: str, params: Json) -> None:
        if method != SDK_MESSAGE:
            return
        track, message = self.track, part(params, "message")
        task = text(message, "task_id")
        match message.get("subtype"):
            case "background_tasks_changed":
                tasks = message.get("tasks")
                track.replace(
                    TASK, [text(part(t), "task_id") for t in tasks] if isinstance(tasks, list) else None
                )
                for each in parts(message, "tasks"):
                    track.title(track.key(TASK, each.get("task_id")), text(each, "description"), weak=True)
                if isinstance(tasks, list):
                    self._stop_guessing()
            case "session_state_changed":
                # `idle` comes while shells still run, so it ends the turn and nothing else.
                track.mark_turn(message.get("state") != "idle")
            case "task_started" if task and message.get("is_backgrounded") and not self._lists_tasks:
                track.open(TASK, task)
            case "task_progress" if task:
                track.progress(TASK, task)
            case "task_notification" if task and message.get("status") in _TASK_ENDED:
                track.end(TASK, task)
                track.end(GUESS, task)

    def call(self, call: ToolCall, update: Json, status: str | None) -> None:
        claude = part(update, "_meta", "claudeCode")
        self.named = self.named or bool(claude)
        if not self.named:
            return
        tool = call.notes["tool"] = call.notes.get("tool") or claude.get("toolName") or update.get("name")
        response = part(claude, "toolResponse")
        if tool in TIMER_TOOLS:
            return claude_timers.read(self.track, tool, call, update, status)
        if tool == "TaskStop":
            call.notes["task"] = text(part(update, "rawInput"), "task_id") or call.notes.get("task")
            if status == "completed" and call.notes["task"]:
                self.track.end(GUESS, call.notes["task"], settle=False)
        if (id := text(response, "backgroundTaskId") or text(response, "taskId")) and call.command:
            for key in self.track.key(TASK, id), self.track.key(GUESS, id):
                self.track.title(key, call.command)
        if self._lists_tasks:
            return None
        if task := text(response, "backgroundTaskId") or (tool == "Monitor" and text(response, "taskId")):
            call.notes["task"] = task
            self.track.open(GUESS, task, end_visible=False)
        elif tool == "Monitor" and status == "completed" and "task" not in call.notes:
            self.track.open(GUESS, call.id, end_visible=False)  # v2 neither names nor lists a monitor.
        elif response.get("isAsync") and (agent := text(response, "agentId")):
            self.track.open(GUESS, agent, end_visible=self.track.turn_open)
            if self.track.turn_open:
                self._awaited.add(agent)
                self._heard_back = False

    def unprompted(self, update: Json) -> None:
        if self.named and "parentToolUseId" not in part(update, "_meta", "claudeCode"):
            self.track.guess_turn(True)

    def update(self, kind: str, update: Json) -> None:
        if kind == "async_task_spawned":
            self._stop_guessing()
        elif kind == "usage_update" and (self.named or "_claude/model" in part(update, "_meta")):
            self.named = True
            # Every turn's last word has a cost.
            if update.get("cost") is not None:
                self._heard_back |= part(update, "_meta", "_claude/origin").get("producer") == "session-task"
                self.track.guess_turn(False)

    def turn_ended(self, stop_reason: str | None) -> None:
        # Cancelling kills them. Otherwise, trust the wait only if it was seen to happen.
        if self._heard_back or stop_reason == "cancelled":
            for agent in self._awaited:
                self.track.end(GUESS, agent, settle=False)
        self._awaited.clear()

    def _stop_guessing(self) -> None:
        self._lists_tasks = True
        for task in list(self.track.live(GUESS)):
            self.track.end(GUESS, task)


def _matches(filters: list[Any], message: Json) -> bool:
    """As the agent applies `emitRawSDKMessages`."""
    fields = {"subtype": message.get("subtype"), "origin": part(message, "origin").get("kind")}
    return any(
        part(each).get("type") == message.get("type")
        and all(part(each).get(name, value) == value for name, value in fields.items())
        for each in filters
    )
