"""Writes `documented.json`: the part of a release's `surface.json` that its user docs show.

Run it in a clone that has the commit: python -m tests.released.documented tests/data/released/COMMIT
"""

import json
import re
import subprocess
import sys
from pathlib import Path

_FOR_DEVELOPERS = "docs/architecture.md", "docs/performance.md"
_CODE = re.compile(r"```.*?```|`[^`]+`", re.DOTALL)
_EXAMPLE = re.compile(r"```python\n([^`]*)```\s*```text\n([^`]*)```")
_IMPORT = re.compile(r"from (idleness[\w.]*) import (.*)")
_PATH = re.compile(r"`(idleness(?:_adapters)?\.[\w.]+)\.(\w+)`")


def manual(commit):
    def git(*words):
        return subprocess.check_output(["git", *words], text=True)

    files = git("ls-tree", "-r", "--name-only", commit, "README.md", "docs").split()
    pages = [file for file in files if file.endswith(".md") and file not in _FOR_DEVELOPERS]
    return "\n".join(git("show", f"{commit}:{page}") for page in pages)


def documented(surface, text):
    """Only what is set as code counts, since most of our names are also plain words.

    A member counts if it is written after its owner, as in `gates.at_stop`.
    """
    code = "\n".join(_CODE.findall(text)).replace("{ws}", "/v1/workspaces/{id}")
    words = set(re.findall(r"-*\w[\w-]*", code))

    def shown(name):
        *owners, last = name.partition(":")[2].split(".")
        if not owners:
            return last in words
        owner = re.findall("[A-Z]?[a-z]+", owners[-1])[-1].lower()  # A FakeClock is called `clock`.
        return re.search(rf"\b{owner}\.{last}\b", code, re.IGNORECASE)

    names = {f"{module}:{name}": None for module, name in _PATH.findall(code)}
    names |= {f"{module}:{name}": None for module, some in _IMPORT.findall(code) for name in some.split(", ")}
    for name, parameters in surface["names"].items():
        if shown(name):
            names[name] = parameters and [
                [each, kind, needed]
                for each, kind, needed in parameters
                if needed or re.search(rf"[(, `]{each}=|`{each}`", code)
            ]
    return {
        "names": names,
        "flags": {
            command: [flag for flag in flags if flag in words]
            for command, flags in surface["flags"].items()
            if command in words
        },
        "routes": {
            route: [field for field in fields if field.rpartition(".")[2] in words]
            for route, fields in surface["routes"].items()
            if re.search(rf"{re.escape(route)}(?![\w/])", code)
        },
        "examples": dict(_EXAMPLE.findall(text)),
    }


def write(path, parts):
    """As JSON with one line for each entry."""
    lines = (
        f'"{part}": {{\n' + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in rows.items()) + "\n}"
        for part, rows in parts.items()
    )
    path.write_text("{" + ",\n".join(lines) + "}\n")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    surface = json.loads((folder / "surface.json").read_text())
    write(folder / "documented.json", documented(surface, manual(folder.name)))
