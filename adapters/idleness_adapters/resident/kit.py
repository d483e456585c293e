"""The kit: this interpreter, the modules that a resident loads, their shared libraries and the loader.

With it a resident runs in any image of this architecture, even one with no C library.
"""

import hashlib
import importlib.machinery
import importlib.util
import io
import json
import marshal
import platform
import re
import subprocess
import sys
import threading
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from idleness import RuntimeFailure

_LATE = (
    "anyio._backends._asyncio",
    "cronsim",
    "_strptime",
    "encodings.idna",
    "concurrent.futures.thread",
    "difflib",
    "idleness_adapters.processes.freezer",
)
_PROBE = f"""
import idleness, sys, json, runpy, pkgutil, zipimport, zipfile, {", ".join(_LATE)}
import idleness_adapters.resident.daemon, idleness_adapters.resident.bridge
from idleness_adapters.resident.protocol import control_in
control_in(b"!Join 0"), control_in(b"!Status 0"), idleness.Policy()
print(json.dumps(sorted({{name.partition(".")[0] for name in sys.modules}})))
"""
_UNUSED = re.compile(
    r"/(__pycache__|tests?|pydantic/v1|idleness_adapters/(cli|service|runtimes|stores|demo))/"
)
_START = """#!/bin/sh
exec "${0%/*}/lib/ld.so" --library-path "${0%/*}/lib" "${0%/*}/python" "$@"
"""


@dataclass(frozen=True, slots=True)
class Kit:
    machine: str
    digest: str
    files: dict[str, Path | bytes]
    """By their names in its folder."""

    def contents(self) -> Iterator[tuple[str, bytes]]:
        return (
            (name, each if isinstance(each, bytes) else each.read_bytes())
            for name, each in self.files.items()
        )


_making = threading.Lock()


def kit() -> Kit:
    """The first call takes a second or two. Only Linux can make one."""
    with _making:
        return _made()


@cache
def _made() -> Kit:
    interpreter = Path(sys.executable).resolve()
    # With a `._pth` file beside it, Python reads no variable, and looks for modules only where that says.
    files: dict[str, Path | bytes] = {
        "python": interpreter,
        "python._pth": b"modules.zip\nmodules\n",
        "python.sh": _START.encode(),
    }
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as modules:  # Not compressed, which would slow its unpacking.
        for module in _modules():
            found = dict(_files_of(module))
            # A package with compiled code cannot be imported from an archive.
            is_compiled = any(name.endswith(".so") for name in found)
            for name, content in found.items():
                if is_compiled:
                    files[f"modules/{name}"] = content
                elif isinstance(content, bytes):
                    modules.writestr(zipfile.ZipInfo(name), content)
    files["modules.zip"] = archive.getvalue()
    files |= _libraries([each for each in files.values() if isinstance(each, Path)])
    digest = hashlib.sha256()
    for name, content in Kit("", "", files).contents():
        digest.update(name.encode() + content)
    return Kit(platform.machine(), digest.hexdigest()[:16], files)


def _modules() -> list[str]:
    """Those that a resident loads, by their first names."""
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True, check=False)
    if probe.returncode:
        cause = probe.stderr.strip().rpartition("\n")[2] or f"exit code {probe.returncode}"
        raise RuntimeFailure(f"the service's own Python cannot load a resident, so it has no kit: {cause}")
    return list(json.loads(probe.stdout))


def _files_of(module: str) -> Iterator[tuple[str, Path | bytes]]:
    """Its bytecode and its compiled code. Even a frozen module's is needed, if it has a source."""
    try:
        spec = importlib.machinery.PathFinder.find_spec(module) or importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return
    if not (spec and spec.origin and spec.has_location) or module.startswith(
        ("__main__", "__editable__", "_virtualenv", "_distutils")
    ):
        return
    origin = Path(spec.origin)
    root = origin.parent.parent if spec.submodule_search_locations else origin.parent
    for path in sorted(origin.parent.rglob("*")) if spec.submodule_search_locations else [origin]:
        name = path.relative_to(root).as_posix()
        if path.suffix == ".so":
            yield name, path
        elif path.suffix != ".py" or _UNUSED.search(f"/{name}"):
            continue
        elif path.stem == "__init__" and module not in sys.stdlib_module_names:
            yield name, path.read_bytes()  # One that imports lazily may read its own source, as anyio does.
        else:
            code = importlib.machinery.SourceFileLoader(module, str(path)).get_code(module)
            # Version 2 shares no objects, so every replica makes the same bytes.
            yield f"{name}c", importlib.util.MAGIC_NUMBER + bytes(12) + marshal.dumps(code, 2)


def _libraries(compiled: list[Path]) -> dict[str, Path]:
    """The loader itself is asked, since a service's image may have no `ldd`."""
    found, loaders = {}, re.findall(r"/\S*/ld-[^/\s]+$", Path("/proc/self/maps").read_text(), re.M)
    for path in compiled if loaders else ():
        listed = subprocess.run(
            [loaders[0], "--list", path], capture_output=True, text=True, check=False
        ).stdout
        for name, place in re.findall(r"^\s*(?:(\S+) => )?(/\S+) \(0x", listed, re.M):
            is_loader = Path(place).name.startswith("ld-")
            found["lib/ld.so" if is_loader else f"lib/{Path(name or place).name}"] = Path(place)
    return found
