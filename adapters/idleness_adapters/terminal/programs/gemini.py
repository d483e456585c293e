"""Gemini shows its turns only in its title, by the sign that it begins with."""

from idleness_adapters.terminal.observer import BLOCKED, IDLE, WORKING
from idleness_adapters.terminal.programs.flags import Flags
from idleness_adapters.terminal.programs.program import Program

_STATES = {"◇": IDLE, "✦": WORKING, "⏲": WORKING, "✋": BLOCKED}


class Gemini(Program):
    is_trusted = True
    flags = Flags(one="-m --model -i --prompt-interactive -r --resume --approval-mode")
    batch_flags = (
        "-p --prompt -h --help -v --version --acp --experimental-acp -l --list-extensions --list-sessions"
        " --delete-session"
    )
    batch_commands = "mcp extensions extension skills skill hooks hook"

    def title(self, title: str) -> None:
        if state := _STATES.get(title[:1]):
            self.state(state)
