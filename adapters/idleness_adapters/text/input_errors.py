"""Saying what is wrong with input, in one line."""

from collections.abc import Iterable

from pydantic import ValidationError


def unknown(what: str, name: str, valid: Iterable[str]) -> str:
    """Name a misspelt key, and the nearest valid one."""
    from difflib import get_close_matches  # Late, because every proxy imports this module.

    choices = sorted(valid)
    nearest = get_close_matches(name.lower().replace("-", "_"), choices, n=1, cutoff=0.5)
    return f"unknown {what} {name!r}; " + (
        f"did you mean {nearest[0]!r}?" if nearest else f"use {', '.join(choices)}"
    )


def first_problem(error: ValidationError) -> tuple[str, str]:
    """The field, and what is wrong with it."""
    first = error.errors()[0]
    return ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
