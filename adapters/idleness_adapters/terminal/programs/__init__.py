"""What is particular to each terminal program. No I/O."""

from collections.abc import Sequence
from pathlib import PurePath

from idleness_adapters.terminal.programs.claude import Claude
from idleness_adapters.terminal.programs.codex import Codex
from idleness_adapters.terminal.programs.gemini import Gemini
from idleness_adapters.terminal.programs.opencode import OpenCode
from idleness_adapters.terminal.programs.program import Program

_KNOWN = {"claude": Claude, "codex": Codex, "gemini": Gemini, "opencode": OpenCode}


def program_for(command: Sequence[str]) -> type[Program]:
    return _KNOWN.get(PurePath(command[0]).name, Program)
