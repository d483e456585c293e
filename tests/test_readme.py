"""The README's commands for a laptop, run as they are written. tests/engines follows those for a fleet."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from idleness_adapters.processes.programs import environment_without_ours
from tests.live.client import Client, said
from tests.manual import PAGES, blocks

_, IN_A_TERMINAL, IN_AN_EDITOR, _ = blocks(PAGES["README.md"], "sh")


@pytest.fixture
def shell(tmp_path):
    """Starts a script. The agents that the README names are stand-ins."""
    agents = {
        "claude": "read -r line; tty >seen; echo $line $IDLENESS_WORKSPACE >>seen",
        "claude-agent-acp": f"exec {sys.executable} -m idleness_adapters.demo.agent .",
    }
    for name, script in agents.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    path = os.pathsep.join((str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]))
    homes = dict.fromkeys(("HOME", "XDG_STATE_HOME", "XDG_CONFIG_HOME"), str(tmp_path))
    env = environment_without_ours() | homes | {"PATH": path}
    return lambda script, **streams: subprocess.Popen(["sh", "-c", script], cwd=tmp_path, env=env, **streams)


def test_the_alias_wraps_a_terminal_program(shell, tmp_path):
    ours, theirs = pty.openpty()
    with shell(f"{IN_A_TERMINAL}\nclaude", preexec_fn=lambda: os.login_tty(theirs)) as process:
        os.write(ours, b"hello\n")
        assert process.wait(120) == 0
    terminal, line, _workspace = (tmp_path / "seen").read_text().split()
    assert (line, terminal != os.ttyname(theirs)) == ("hello", True)
    os.close(ours), os.close(theirs)


def test_the_editors_command_carries_a_conversation(shell, tmp_path):
    with shell(IN_AN_EDITOR, stdin=-1, stdout=-1) as process:
        (client := Client(process, 1)).initialize()
        client.new_session(tmp_path)
        assert said(client.prompt("hello"))
        process.stdin.close()
        assert process.wait(120) == 0
