"""For an editor that knows the project by another path than the workspace does."""

from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

_NAMES = ("cwd", "path", "uri", "additionalDirectories")
"""The fields in which ACP gives a path. Prose, and a tool's own arguments, are left as they are."""


@dataclass(frozen=True, slots=True)
class Paths:
    theirs: str
    ours: str

    def covers(self, theirs: str) -> bool:
        return PurePosixPath(theirs).is_relative_to(self.theirs)

    def inward(self, message: Any) -> Any:
        return _moved(message, self.theirs.rstrip("/"), self.ours.rstrip("/"))

    def outward(self, message: Any) -> Any:
        return _moved(message, self.ours.rstrip("/"), self.theirs.rstrip("/"))


def _moved(value: Any, old: str, new: str, *, is_path: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            name: each if name.startswith("raw") else _moved(each, old, new, is_path=name in _NAMES)
            for name, each in value.items()
        }
    if isinstance(value, list):
        return [_moved(each, old, new, is_path=is_path) for each in value]
    if is_path and isinstance(value, str):
        for before, after in (old, new), (f"file://{quote(old)}", f"file://{quote(new)}"):
            if value == before or value.startswith(f"{before}/"):
                return (after + value.removeprefix(before)) or "/"
    return value
