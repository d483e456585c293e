"""Usage as a table for people, and as CSV for a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from idleness.controller.usage import Usage, UsageRow
from idleness.durations import HOUR

_TIMES = "awake", "work", "idle", "kept", "unknown", "frozen", "stopped"
_READ_AS_A_VALUE = re.compile(
    r"true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d.*", re.I
)


def as_csv(usage: Usage) -> str:
    heading = ["day", *[_as_text(usage.by)] * bool(usage.by), *(f"{name}_hours" for name in _TIMES)]
    out = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    out.writerow([*heading, "freed_mib_hours"])
    for row in usage.rows:
        hours = [round(each, 4) for each in _hours([row])]
        out.writerow([row.day, *[_as_text(row.label)] * bool(usage.by), *hours, row.freed_mib_hours])
    return text.getvalue()


def _as_text(label: str | None) -> str:
    """A spreadsheet would run `=A1` as a formula, and turn `007` or `Jan 5` into a number or a date."""
    if label is None:
        return ""
    return label if label[:1].isalpha() and not _READ_AS_A_VALUE.fullmatch(label) else f"'{label}"


def as_table(usage: Usage) -> Iterator[list[str]]:
    """In hours. It begins with the heading, and ends with a total for each label."""
    freed = any(row.freed_mib_hours for row in usage.rows)

    def line(day: object, label: str | None, rows: Sequence[UsageRow]) -> list[str]:
        memory = f"{sum(row.freed_mib_hours for row in rows):,.0f} MiB·h"
        named = ["(none)" if label is None else label] * bool(usage.by)
        return [str(day), *named, *(f"{each:,.1f}h" for each in _hours(rows)), *[memory] * freed]

    yield [each.upper() for each in ("day", *filter(None, [usage.by]), *_TIMES, *["freed"] * freed)]
    by_label: dict[str | None, list[UsageRow]] = {}
    for row in usage.rows:
        by_label.setdefault(row.label, []).append(row)
        yield line(row.day, row.label, [row])
    for label, rows in by_label.items():
        yield line("total", label, rows)


def _hours(rows: Sequence[UsageRow]) -> list[float]:
    return [sum(getattr(row, name) for row in rows) / HOUR for name in _TIMES]
