"""Reading JSON Lines as people save them."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import IO, Any

import click

from idleness import Invalid


def open_lines(path: str) -> AbstractContextManager[IO[str]]:
    """A file, or standard input for `-`. Bytes that are not UTF-8 are kept, for `read_lines` to name."""
    return click.open_file(path, encoding="utf-8-sig", errors="surrogateescape")


def read_lines(file: IO[str], name: str, *, cut_off: bool = False) -> Iterator[tuple[str, Any]]:
    """Each value, with the name of its place. `cut_off` forgives a last line that was being written."""
    for number, line in enumerate(file, 1):
        if not line.strip():
            continue
        place = f"{name}, line {number}"
        try:
            yield place, json.loads(line.removeprefix("\ufeff"))  # Joined files have a mark in mid-stream.
        except (ValueError, RecursionError) as error:
            if "\0" in line[:8]:
                raise Invalid(place, "not UTF-8 text; save the file as UTF-8") from None
            if not (cut_off and line.lstrip().startswith("{") and number > 1 and not file.read(4096).strip()):
                raise Invalid(place, f"not JSON: {getattr(error, 'msg', 'nested too deeply')}") from None
