"""The baseline for regressions: the last release, built from its commit and installed as users do."""

import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import click

ROOT = Path(__file__).parents[2]
COMMIT = "4d0b3bf"


@cache
def python():
    """The interpreter of a virtual environment that has the release, with its own dependencies alone.

    Run it outside this clone, or with `-P`: otherwise it would import our `idleness`, and not its own.
    """
    folder = ROOT / f".venv-{COMMIT}"
    if not ((folder / "bin/idleness").exists() and any(folder.glob("lib/*/site-packages/aiodocker"))):
        click.echo(f"Installing commit {COMMIT} into {folder.name} ...", err=True)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        with tempfile.TemporaryDirectory() as source:
            archive = subprocess.check_output(["git", "archive", COMMIT], cwd=ROOT)
            subprocess.run(["tar", "-xC", source], input=archive, check=True)
            install = "-m pip install --quiet --disable-pip-version-check .[server,postgres,docker]"
            subprocess.run([folder / "bin/python", *install.split()], cwd=source, check=True)
    return folder / "bin/python"


def idleness():
    """Its `idleness` command, as a list of words."""
    return [python().with_name("idleness")]
