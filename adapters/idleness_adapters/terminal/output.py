"""The little that is read of a program's output: its status, its title, and the modes it sets. No I/O."""

import re
from dataclasses import dataclass

STATUS_QUERY = b"\x1b]7501;?\x1b\\"
"""A terminal that understands status reports answers with the same."""
FOCUS_REPORTS = 1004

_LONGEST = 8192
_SEQUENCE = re.compile(rb"\x1b(?:\](0|2|7501);([^\x07\x1b]*)(?:\x07|\x1b\\)|\[([?<>])([\d;]{0,99})([hlum]))")
_BEGINNINGS = b"\x1b]", b"\x1b[?", b"\x1b[<", b"\x1b[>"
"""Looking for these is far quicker than trying `_SEQUENCE` at each change of colour."""
_UNFINISHED = re.compile(rb"\x1b(?:\][^\x07\x1b]*\x1b?|\[(?:[?<>][\d;]*)?)?\Z")
_ON_AT_FIRST = (7, 25)
"""Wrapping, and the cursor."""
_OFF_AT_FIRST = (
    2026,
    1,
    1000,
    1002,
    1003,
    FOCUS_REPORTS,
    1005,
    1006,
    1015,
    1016,
    2004,
    2031,
    2048,
    47,
    1047,
    1049,
)
"""Synchronized output, cursor keys, the mouse, paste and other reports, and the alternate screen."""


@dataclass(frozen=True, slots=True)
class Title:
    text: str


@dataclass(frozen=True, slots=True)
class StatusReport:
    """OSC 7501."""

    state: str
    id: str
    """Empty for the program itself, and otherwise that of one of its tasks."""


@dataclass(frozen=True, slots=True)
class StatusQuery:
    """Some programs report only to a terminal that answers this."""


Shown = Title | StatusReport | StatusQuery


class Modes:
    """Those that would spoil the terminal for the next program."""

    def __init__(self) -> None:
        self.changed: set[int] = set()
        self._keyboards = 0
        """How many settings it has pushed by the kitty protocol."""
        self._spells_keys = False
        self.stirred = False
        """For whoever follows them to clear."""

    def read(self, lead: bytes, numbers: list[int], verb: bytes) -> None:
        self.stirred = True
        match lead + verb:
            case b"?h" | b"?l":
                for mode in numbers:
                    self.changed.discard(mode)
                    if mode in (_OFF_AT_FIRST if verb == b"h" else _ON_AT_FIRST):
                        self.changed.add(mode)
            case b">u":
                self._keyboards += 1
            case b"<u":
                self._keyboards = max(0, self._keyboards - (numbers[0] or 1))
            case b">m" if numbers[0] in (0, 4):
                self._spells_keys = any(numbers[1:])

    def undoing(self) -> bytes:
        """What puts them all back. The keyboard comes first, since each screen has its own."""
        modes = [b"\x1b[?%dl" % each for each in _OFF_AT_FIRST if each in self.changed]
        modes += [b"\x1b[?%dh" % each for each in _ON_AT_FIRST if each in self.changed]
        return self._popping() + b"\x1b[>4m" * self._spells_keys + b"".join(modes)

    def redoing(self) -> bytes:
        """The reverse, for a program that did not know that it was suspended. Its keys stay plain."""
        self._keyboards, self._spells_keys = 0, False
        return b"".join(
            b"\x1b[?%d%c" % (each, b"l" if each in _ON_AT_FIRST else b"h") for each in self.changed
        )

    def starting_again(self) -> bytes:
        """What makes room for the program's successor, which will set the same modes and draw everything."""
        popping, self._keyboards = self._popping(), 0
        return popping + b"\x1b[m\x1b[H\x1b[2J"

    def _popping(self) -> bytes:
        return b"\x1b[<%du" % self._keyboards if self._keyboards else b""


class OutputScanner:
    def __init__(self) -> None:
        self.modes = Modes()
        self._rest = b""

    def scan(self, data: bytes) -> list[Shown]:
        data, self._rest = self._rest + data, b""
        last = data.rfind(b"\x1b")
        if last < 0:
            return []
        found: list[Shown] = []
        may_have_any = any(each[-1] in data and each in data for each in _BEGINNINGS)
        for osc, text, lead, numbers, verb in _SEQUENCE.findall(data) if may_have_any else ():
            if verb:
                self.modes.read(lead, [int(each or 0) for each in numbers.split(b";")], verb)
            else:
                found.append(_shown(osc, text.decode(errors="replace")))
        if last == len(data) - 1:  # It may be the first half of what ends the sequence before it.
            last = max(0, data.rfind(b"\x1b", 0, last))
        if (unfinished := _UNFINISHED.search(data, last)) and len(unfinished[0]) < _LONGEST:
            self._rest = unfinished[0]
        return found


def _shown(osc: bytes, text: str) -> Shown:
    if osc != b"7501":
        return Title(text)
    if text == "?":
        return StatusQuery()
    fields = {name: value for name, _, value in (each.partition("=") for each in text.split(":"))}
    return StatusReport(fields.get("state", ""), fields.get("id", ""))
