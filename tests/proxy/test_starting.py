"""The command line of `idleness run`."""

import os
import subprocess

import pytest
from click.testing import CliRunner

from idleness_adapters.cli import main
from tests.proxy.rig import IDLENESS


async def test_no_agent_is_started_if_the_command_is_refused(rig):
    await rig.spawn("--config", rig.folder / "missing.toml")
    assert (await rig.proxy.wait(), rig.agents) == (2, [])


def test_the_agent_is_told_the_database_of_a_file_that_is_shared_with_a_service(tmp_path):
    (config := tmp_path / "config.toml").write_text(
        'db = "chosen.db"\n[policy]\nkeepalive = "30s"\nsleep_while_waiting = true'
    )
    agent = """read line && echo '{"jsonrpc":"2.0","id":1,"result":{"db":"'$IDLENESS_DB'"}}'"""
    ran = subprocess.run(
        [*IDLENESS, "run", "--config", config, "--", "sh", "-c", agent],
        input=b'{"jsonrpc":"2.0","id":1,"method":"initialize","params":{}}\n',
        capture_output=True,
        env={**os.environ, "XDG_STATE_HOME": str(tmp_path), "IDLENESS_LOOKUP_TIMEOUT": "3s"},
        check=True,
    )
    assert str(tmp_path / "chosen.db") in ran.stdout.decode()


@pytest.mark.parametrize(
    "flag", ["--keepalive=30s", "--lookup-timeout=3s", "--sleep-while-waiting", "--no-sleep-while-waiting"]
)
def test_a_flag_that_only_a_service_uses_is_refused_with_what_to_do(flag):
    ran = CliRunner().invoke(main, ["run", flag, "--", "no-such-agent"])
    assert ran.exit_code == 2
    assert f"{flag.partition('=')[0]}: only `idleness serve` uses it, so leave it out" in ran.stderr


def test_the_help_shows_first_what_matters():
    said = subprocess.check_output([*IDLENESS, "run", "--help"], text=True)
    first, rest = said.split("Seldom needed")
    assert (first.count("\n  -"), "--idle-after" in first) == (6, True)
    assert ("--ceiling" in rest, "--keepalive" in said) == (True, False)
