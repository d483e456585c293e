"""What a terminal sends to a program: a person's keys, mixed with its own reports. No I/O."""

import re
from dataclasses import dataclass
from enum import Enum, auto

ENTER, ESCAPE, BACKSPACE, CTRL_C = b"\r", b"\x1b", b"\x7f", b"\x03"
TAB, SHIFT_TAB = b"\t", b"\x1b[Z"
FOCUS_IN, FOCUS_OUT = b"\x1b[I", b"\x1b[O"

_PASTE_BEGINS, _PASTE_ENDS = b"\x1b[200~", b"\x1b[201~"
_LONGEST = 2**16
"""A sequence that has not ended by then never will."""
_PIECE = re.compile(
    rb"""(?P<TEXT>[^\x00-\x1f\x7f]+)
    |(?P<FOCUS>\x1b\[[IO])
    |(?P<MOUSE>\x1b\[<[\d;]+[Mm] | \x1b\[M...)
    |(?P<REPLY>\x1b[\]P_][^\x07\x1b\r]+(?:\x07|\x1b\\)
        | \x1b\[[?>=][\d;]*\$?[a-zA-Z] | \x1b\[[\d;]+(?:[Rnt]|\$y))
    |(?P<unfinished>(?:\x1b\[[0-?]+\$? | \x1b(?:\]\d|P[>!01]|_G)[^\x07\x1b\r]*\x1b?)\Z)
    |(?P<RELEASE>\x1b\[[\d:]*;\d+:3[\d;]*[a-zA-Z~])
    |(?P<KEY>\x1b\[[0-?]*[ -/]*[@-~] | \x1bO[A-Z] | \x1b[^\x1b] | .)""",
    re.VERBOSE | re.DOTALL,
)
_SPELT_OUT = re.compile(rb"\x1b\[(?:(\d{1,7})[\d:]*(?:;(\d{1,3})[\d:;]*)?u|27;(\d{1,3});(\d{1,7})~)")
_SHIFT, _CTRL, _LOCKS = 1, 4, 64 | 128


class InputKind(Enum):
    TEXT = auto()
    PASTE = auto()
    KEY = auto()
    """One that is no text, such as Enter or an arrow."""
    RELEASE = auto()
    MOUSE = auto()
    FOCUS = auto()
    REPLY = auto()
    """The terminal's answer to a question of the program's."""


@dataclass(frozen=True, slots=True)
class Input:
    kind: InputKind
    data: bytes

    @property
    def by_a_person(self) -> bool:
        return self.kind not in (InputKind.FOCUS, InputKind.REPLY)

    @property
    def key(self) -> bytes | None:
        """As a plain terminal would send it. The kitty protocol and xterm's spell some keys out."""
        if self.kind is not InputKind.KEY:
            return None
        if spelt := _SPELT_OUT.fullmatch(self.data):
            code, held = int(spelt[1] or spelt[4]), (int(spelt[2] or spelt[3] or 1) - 1) & ~_LOCKS
            if code < 128 and not held:
                return bytes([code])
            if (code, held) == (TAB[0], _SHIFT):
                return SHIFT_TAB
            if ord("a") <= code <= ord("z") and held == _CTRL:
                return bytes([code & 0x1F])
        return self.data


class InputSplitter:
    """The pieces, and then `rest`, always add up to all that it was given."""

    def __init__(self) -> None:
        self._rest, self._in_paste = b"", False

    def split(self, data: bytes) -> list[Input]:
        data, at, found = self.rest() + data, 0, []
        while at < len(data):
            if self._in_paste or data.startswith(_PASTE_BEGINS, at):
                until = self._end_of_paste(data, at)
                found += [Input(InputKind.PASTE, data[at:until])] * (until > at)
                at = until
                if self._in_paste:
                    break
                continue
            piece = _PIECE.match(data, at)
            assert piece is not None
            if piece.lastgroup == "unfinished" and len(data) - at < _LONGEST:
                break
            found.append(Input(InputKind.__members__.get(piece.lastgroup or "", InputKind.TEXT), piece[0]))
            at = piece.end()
        self._rest = data[at:]
        return found

    def rest(self) -> bytes:
        """Take the beginning of a sequence whose end has not come."""
        rest, self._rest = self._rest, b""
        return rest

    def _end_of_paste(self, data: bytes, at: int) -> int:
        end = data.find(_PASTE_ENDS, at)
        self._in_paste = end < 0
        if end >= 0:
            return end + len(_PASTE_ENDS)
        escape = data.rfind(ESCAPE, at)
        return escape if escape >= 0 and _PASTE_ENDS.startswith(data[escape:]) else len(data)
