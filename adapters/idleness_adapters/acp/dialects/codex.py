"""Codex. A command that outlives its turn stays `in_progress`, so it needs nothing from here."""

from typing import ClassVar

from idleness_adapters.acp.dialects import Dialect, ToolCall
from idleness_adapters.acp.jsonrpc import Json, part, text
from idleness_adapters.acp.redaction import Shape, opaque, word

SUBAGENT = "codex_subagent"

_STORED_ANSWERS = ("accept_execpolicy_amendment", "apply_network_policy_amendment", "allow_always")


class Codex(Dialect):
    name = "codex"
    own_programs, marks_mcp = ("codex",), True
    shell_keeps_folder = shell_keeps_variables = False
    follows_tasks = knows_turns = True
    sources: ClassVar = {SUBAGENT: "a subagent"}
    reads: ClassVar[dict[str, Shape]] = {
        "update": {
            "rawInput": {"activityKind": word, "agentThreadId": opaque, "senderThreadId": opaque},
            "_meta": {"codex": {"threadStatus": {"type": word}}},
        }
    }

    @classmethod
    def keeps_answer(cls, option: Json) -> bool:
        return (text(option, "optionId") or "").partition(":")[0] in _STORED_ANSWERS

    def call(self, call: ToolCall, update: Json, status: str | None) -> None:
        arguments = part(update, "rawInput")
        call.mcp |= part(update, "_meta").get("is_mcp_tool_call") is True
        if "senderThreadId" in arguments and self.track.turn_open:
            # A cancelled wait for subagents never gets a final status. They hold leases of their own.
            call.ends_with_turn = True
        if "activityKind" not in arguments:
            return
        # A background subagent is one call that completes at once, and its end is another.
        thread, kind = text(arguments, "agentThreadId"), arguments["activityKind"]
        if thread is None:
            self.track.malformed(SUBAGENT)
        elif kind in ("completed", "interrupted"):
            self.track.end(SUBAGENT, thread)
        else:
            self.track.open(SUBAGENT, thread, end_visible=kind == "started")
            self.track.progress(SUBAGENT, thread)

    def update(self, kind: str, update: Json) -> None:
        if kind != "session_info_update":
            return
        codex = part(update, "_meta", "codex")
        if "threadStatus" in codex:
            # A goal starts turn after turn by itself. The status says nothing of subagents or commands.
            status = text(part(codex, "threadStatus"), "type")
            self.track.mark_turn(status not in ("idle", "systemError", "notLoaded"), settle=True)
