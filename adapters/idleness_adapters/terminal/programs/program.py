"""A terminal program: how it is started, and started again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from idleness_adapters.terminal.observer import TerminalObserver
from idleness_adapters.terminal.programs.flags import CommandLine, Flags

EVENTS, NOTICE = "events", "notice"
"""In a folder that is the program's alone: a pipe for lines of JSON, and what its next turn is to be told."""


@dataclass(frozen=True, slots=True)
class Additions:
    """What has one process tell us of its events. None of it displaces anything of the user's."""

    arguments: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    """By their paths in the folder."""


@dataclass(frozen=True, slots=True)
class Resumption:
    arguments: Sequence[str]
    needs: str | None = None
    """A file without which it would fail."""


class Program(TerminalObserver):
    """One process of it. As it is, this is a program that we do not know."""

    flags = Flags()
    batch_flags = batch_commands = ""
    """With any of these it is not interactive, or nobody at this terminal is the one to wake it."""
    daemon: tuple[str, ...] = ()
    """The arguments by which to know a process that does its work, and that of others."""

    def __init__(self, arguments: Sequence[str]) -> None:
        super().__init__()
        self.line = CommandLine(arguments, self.flags)

    @property
    def is_interactive(self) -> bool:
        return not (self.line.has(self.batch_flags) or self.line.begins_with(self.batch_commands))

    def additions(self, folder: str, environment: Mapping[str, str]) -> Additions:
        return Additions()

    def resumption(self) -> Resumption | None:
        """What brings it back as it is now, with no more rights. None if nothing is sure to."""
        return None

    def notice(self, sentence: str) -> str:
        """The contents of `NOTICE`."""
        return sentence
