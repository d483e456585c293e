"""What a person's keys may have left in a program. No I/O.

We do not read the screen, so in doubt there is something: that only makes a stop a freeze. Enter proves
nothing, since it also breaks a line or picks from a menu. The program must say that it has taken a prompt.
"""

from dataclasses import dataclass

from idleness.durations import SECOND, Instant
from idleness.losses import Loss
from idleness_adapters.terminal.keys import BACKSPACE, CTRL_C, ENTER, ESCAPE, Input, InputKind

_TO_TAKE = 10 * SECOND
"""A prompt that is taken later than this after an Enter came from elsewhere, such as a timer."""
_ONLY_ONCE = (ENTER, ESCAPE, CTRL_C)
"""Each answers a question by its first choice, or refuses it."""
_PAGING = (b"\x1b[5~", b"\x1b[6~")


@dataclass(slots=True)
class _Line:
    """The keys up to an Enter."""

    letters: int = 0
    other: bool = False
    """It has more than backspaces are sure to take away."""
    opens_a_menu: bool = False
    sets_the_mode: bool = False
    entered_at: Instant = 0

    @property
    def empty(self) -> bool:
        return not (self.letters or self.other)


class Draft:
    def __init__(self, stash_key: bytes | None, mode_keys: tuple[bytes, ...]) -> None:
        self._stash_key, self._mode_keys = stash_key, mode_keys
        self._line = _Line()
        self._entered: _Line | None = None
        """The latest that has not been taken."""
        self._stashes = 0
        """How many prompts must be taken before no text is put aside, or has come back."""
        self._kept: set[Loss] = set()

    @property
    def losses(self) -> set[Loss]:
        typed = self._entered or self._stashes or not self._line.empty
        return self._kept | ({Loss.DRAFT} if typed else set())

    @property
    def may_have_set_the_mode(self) -> bool:
        return self._line.sets_the_mode or bool(self._entered and self._entered.sets_the_mode)

    def typed(self, piece: Input, now: Instant) -> None:
        line, key = self._line, piece.key
        if piece.kind not in (InputKind.TEXT, InputKind.PASTE, InputKind.KEY) or key in _PAGING:
            return
        if key == ENTER:
            if self._entered and self._entered.opens_a_menu:
                self._kept.add(Loss.SETTING)
            if self._entered or not line.empty:
                line.sets_the_mode = self.may_have_set_the_mode
                line.entered_at, self._entered, self._line = now, line, _Line()
        elif key == BACKSPACE:
            line.letters = max(0, line.letters - 1)
        else:
            if line.empty:
                line.opens_a_menu = piece.data.startswith(b"/") or (key is not None and key < ESCAPE)
            line.sets_the_mode |= key in self._mode_keys
            if key is not None and key == self._stash_key:
                self._stashes = 2
            if piece.kind is InputKind.TEXT and piece.data.isascii():
                line.letters += len(piece.data)
            else:
                line.other = True

    def answered(self, piece: Input, now: Instant) -> None:
        """While a question is open. Text may have been meant for the prompt, and may get there."""
        if piece.kind in (InputKind.TEXT, InputKind.KEY) and piece.key not in _ONLY_ONCE:
            self._kept.add(Loss.PERMISSION)
        if piece.kind in (InputKind.TEXT, InputKind.PASTE) and not piece.data.isdigit():
            self.typed(piece, now)

    def taken(self, now: Instant) -> None:
        if self._entered and now - self._entered.entered_at <= _TO_TAKE:
            self._entered, self._stashes = None, max(0, self._stashes - 1)
