"""OpenCode, which announces neither the end of a background subagent nor the turn that follows it."""

from typing import ClassVar

from idleness_adapters.acp.dialects import Dialect

SUBAGENT = "opencode_subagent"


class OpenCode(Dialect):
    name = "opencode"
    shell_keeps_folder = shell_keeps_variables = False
    marked_source = SUBAGENT
    sources: ClassVar = {SUBAGENT: "a background subagent"}
