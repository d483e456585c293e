"""Gemini. Its background commands never return to it, so it starts no turn by itself."""

import re

from idleness_adapters.acp.dialects import Dialect, ToolCall
from idleness_adapters.acp.jsonrpc import Json, text


class Gemini(Dialect):
    name = "gemini"
    marks_mcp = True
    shell_keeps_folder = shell_keeps_variables = False
    knows_turns = True
    modes = ("plan", "default", "autoEdit", "yolo")
    mode_sign = re.compile(r"\[MODE_UPDATE\] (\w+)\s*")

    def call(self, call: ToolCall, update: Json, status: str | None) -> None:
        # It sends no `rawInput`, and the process shows only a wrapper's script.
        if self.named and call.kind == "execute" and call.title:
            call.command = call.command or call.title[:4096]

    @classmethod
    def keeps_answer(cls, option: Json) -> bool:
        return text(option, "optionId") == "proceed_always_and_save"
