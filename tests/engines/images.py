"""Images made of this machine's own files, in the form that `docker save` writes. Nothing is ever pulled."""

import hashlib
import io
import json
import platform
import re
import shutil
import sys
import sysconfig
import tarfile
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

from tests.engines.hosts import run

BUSYBOX = "localhost/busybox:test"
BARE = "localhost/bare:test"
PYTHON = "localhost/python:test"
_ENV = ["PATH=/usr/local/bin:/bin"]
_LEFT_OUT = re.compile(r"site-packages|test|idlelib|tkinter|ensurepip|config-.*|.*\.opt-\d\.pyc")


def busybox(path):
    """It also serves as a pod's sandbox, so by default it sleeps."""
    return _save(path, BUSYBOX, _add_busybox, _ENV)


def bare(path, *programs):
    """Only `sh` and these. Busybox's shell would find its own `tar`, even with no such file."""

    def add(layer):
        _add(layer, "data", type=tarfile.DIRTYPE, mode=0o1777)
        files = {name: shutil.which(name) for name in ("sh", *programs)}
        for name, file in files.items():
            layer.add(Path(file).resolve(), f"bin/{name}")
        _add_libraries(layer, files.values())

    return _save(path, BARE, add, _ENV)


def python(path, *requirements):
    """This Python, with what these need already installed, so that `pip` needs no index."""

    def add(layer):
        _add_busybox(layer)
        _add_python(layer, requirements)

    return _save(path, PYTHON, add, [*_ENV, "PIP_NO_INDEX=1", "PIP_NO_BUILD_ISOLATION=0"])  # 0 turns it off.


def _save(path, tag, add, env):
    layer = path.with_suffix(".layer")
    with tarfile.open(layer, "w", dereference=True) as files:
        add(files)
    with layer.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Cmd": ["sleep", "inf"], "Env": env},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    with tarfile.open(path, "w") as image:
        image.add(layer, "layer.tar")
        _add(image, "config.json", json.dumps(config))
        _add(
            image,
            "manifest.json",
            json.dumps([{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]),
        )
    layer.unlink()
    return path


def _add(archive, name, text="", **fields):
    entry = tarfile.TarInfo(name)
    for field, value in {"size": len(text.encode()), "mode": 0o755, **fields}.items():
        setattr(entry, field, value)
    archive.addfile(entry, io.BytesIO(text.encode()))


def _add_busybox(layer):
    for folder in "bin", "etc", "root", "data", "tmp":
        _add(layer, folder, type=tarfile.DIRTYPE, mode=0o1777 if folder == "tmp" else 0o755)
    _add(layer, "etc/passwd", "root:x:0:0::/root:/bin/sh\n")
    layer.add("/bin/busybox", "bin/busybox")
    for name in set(run("busybox", "--list").split()) - {"busybox"}:
        _add(layer, f"bin/{name}", type=tarfile.SYMTYPE, linkname="busybox")


def _add_python(layer, requirements):
    standard = Path(sysconfig.get_path("stdlib"))
    home = f"usr/local/lib/{standard.name}"
    layer.add(sys.executable, "usr/local/bin/python")
    _add(layer, "usr/local/bin/pip", '#!/bin/sh\nexec python -m pip "$@"\n')
    layer.add(standard, home, filter=lambda each: None if _LEFT_OUT.fullmatch(Path(each.name).name) else each)
    compiled = [sys.executable, *standard.glob("lib-dynload/*.so")]
    for package in _needed(requirements) - {"idleness"}:
        for file in distribution(package).files:
            if ".." not in file.parts and file.locate().exists():
                layer.add(file.locate(), f"{home}/site-packages/{file}")
                compiled += [file.locate()] * (file.suffix == ".so")
    _add_libraries(layer, compiled)


def _add_libraries(layer, compiled):
    for library in set(re.findall(r"(/\S+) \(0x", run("ldd", *compiled, check=False))):
        layer.add(library)


def _needed(requirements):
    """The names of these distributions, and of all that they depend on."""
    names = set()
    for each in map(Requirement, requirements):
        package, extras = distribution(each.name), [{"extra": extra} for extra in ("", *each.extras)]
        needs = [Requirement(text) for text in package.requires or ()]
        applying = [str(need) for need in needs if not need.marker or any(map(need.marker.evaluate, extras))]
        names |= {package.name, *_needed(applying)}
    return names
