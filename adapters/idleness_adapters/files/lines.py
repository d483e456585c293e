"""Reading JSON Lines as people save them."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import click

from idleness import Invalid

LONGEST_LINE = 2**26
"""In characters."""
_STRINGS = re.compile(r'"(?:[^"\\]++|\\.?)*+"?')


def read_lines(path: str, *, cut_off: bool = False) -> Iterator[tuple[str, Any]]:
    """Each value in a file, or in standard input for `-`, with the name of its place.

    `cut_off` forgives a last line that was being written. Bytes that are not UTF-8 matter only in a field
    that is read.
    """
    name = "standard input" if path == "-" else path
    with click.open_file(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE + 1), ""), 1):
            place = f"{name}, line {number}"
            if len(line.rstrip("\n")) > LONGEST_LINE:
                raise Invalid(place, f"longer than the limit of {LONGEST_LINE:,} characters")
            if not line.strip():
                continue
            try:
                value = json.loads(line.removeprefix("\ufeff"))  # Joined files keep their marks.
            except (ValueError, RecursionError) as error:
                if cut_off and number > 1 and _is_cut_off(line):
                    return
                raise Invalid(place, _problem(line, error)) from None
            yield place, value


def _is_cut_off(line: str) -> bool:
    """It has neither its newline, which only the last line can lack, nor its last brace."""
    bare = _STRINGS.sub("", line).lstrip()
    return not line.endswith("\n") and bare.startswith("{") and bare.count("{") > bare.count("}")


def _problem(line: str, error: Exception) -> str:
    if "\0" in line[:8]:
        return "not UTF-8 text; save the file as UTF-8"
    if not isinstance(error, json.JSONDecodeError):
        return "not JSON that can be read: it nests too deeply, or has a huge number"
    if error.pos >= len(line.strip()):
        return "the JSON does not end on this line; put each value on one line, as `jq -c` does"
    return f"not JSON: {error.msg}, at column {error.colno}"
