"""Reading another program's command line, well enough to give it again."""

import re
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Flags:
    """A program's flags, by how many values each takes. Each is a list of names with spaces between."""

    none: str = ""
    one: str = ""
    """Also those whose value may be left out."""
    many: str = ""


class CommandLine:
    def __init__(self, words: Sequence[str], flags: Flags) -> None:
        self.plain: list[str] = []
        """The words that belong to no flag."""
        self.is_clear = not any(re.search(r"(^|=)/(dev/fd|proc/self)/", each) for each in words)
        """Not if a flag that we do not know may have a value, or a value can be read only once."""
        self._flags: list[list[str]] = []
        room, unknown = 0, False
        for place, word in enumerate(words):
            if word == "--":
                self.plain += words[place + 1 :]
                break
            if re.match(r"--?[a-zA-Z][\w-]*(=|$)", word):
                self._flags.append([word])
                room = len(words) if word in flags.many.split() else int(word in flags.one.split())
                unknown = not (room or "=" in word or word in flags.none.split())
                self.is_clear &= not unknown or word.startswith("--")  # It may be several letters in one.
            elif room:
                self._flags[-1].append(word)
                room -= 1
            else:
                self.plain.append(word)
                self.is_clear &= not unknown

    def has(self, names: str) -> bool:
        return self.without(names) != self.without("")

    def begins_with(self, names: str) -> bool:
        return bool(self.plain) and self.plain[0] in names.split()

    def without(self, names: str) -> list[str]:
        """The other flags, with their values."""
        kept = (each for each in self._flags if each[0].partition("=")[0] not in names.split())
        return [word for each in kept for word in each]
