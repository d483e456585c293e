"""Reading keys and output, however they are cut into chunks."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idleness_adapters.terminal.keys import InputKind, InputSplitter
from idleness_adapters.terminal.output import OutputScanner, StatusQuery, StatusReport, Title

PARTS = b"\x1b", b"[", b"]", b"200~", b"201~", b"\x1b[200~", b"1;", b"\r", b"\x07", b"\\", b"a", b"M", b"\xff"


@given(st.lists(st.lists(st.sampled_from(PARTS)).map(b"".join)))
def test_no_byte_of_input_is_lost_doubled_or_moved(chunks):
    splitter = InputSplitter()
    pieces = [piece.data for chunk in chunks for piece in splitter.split(chunk)]
    assert b"".join(pieces) + splitter.rest() == b"".join(chunks)


@pytest.mark.parametrize(
    ("data", "kind", "key"),
    [
        (b"\x1b", "KEY", b"\x1b"),
        (b"\x1b[27u", "KEY", b"\x1b"),
        (b"\x1b[99;5u", "KEY", b"\x03"),
        (b"\x1b[27;5;99~", "KEY", b"\x03"),
        (b"\x1b[13;2u", "KEY", b"\x1b[13;2u"),
        (b"\x1b]", "KEY", b"\x1b]"),
        (b"\x1b[13;1:3u", "RELEASE", None),
        (b"\x1b[<35;1;2M", "MOUSE", None),
        (b"\x1b[I", "FOCUS", None),
        (b"\x1b[?62;22c", "REPLY", None),
        (b"\x1b[?2026;2$y", "REPLY", None),
        (b"\x1b[12;1R", "REPLY", None),
        (b"\x1b]11;rgb:0/0/0\x1b\\", "REPLY", None),
        (b"\x1bP>|tmux 3.3\x1b\\", "REPLY", None),
        (b"\x1b[200~one\rtwo\x1b[201~", "PASTE", None),
    ],
)
def test_a_persons_keys_are_told_from_the_terminals_reports(data, kind, key):
    [piece] = InputSplitter().split(data)
    assert (piece.kind, piece.key) == (InputKind[kind], key)


def test_output_is_read_the_same_wherever_it_is_cut():
    data = "\x1b[31mred\x1b]0;◇ Ready\x07".encode()
    data += b"\x1b]7501;?\x1b\\\x1b[?1049;25h\x1b]7501;state=working:id=a\x1b\\."
    for size in range(1, len(data)):
        scanner = OutputScanner()
        shown = [each for at in range(0, len(data), size) for each in scanner.scan(data[at : at + size])]
        assert shown == [Title("◇ Ready"), StatusQuery(), StatusReport("working", "a")]
        assert scanner.modes.undoing() == b"\x1b[?1049l"


def test_only_the_modes_that_were_left_set_are_undone():
    scanner = OutputScanner()
    scanner.scan(b"\x1b[?2004h\x1b[?25l\x1b[>1u\x1b[>5u\x1b[>4;2m\x1b[?1000h\x1b[?1000l\x1b[<u\x1b[?u")
    assert scanner.modes.undoing() == b"\x1b[<1u\x1b[>4m\x1b[?2004l\x1b[?25h"
