"""`idleness demo`."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import psutil

from idleness.records.runs import GATES
from idleness_adapters.acp.frames import encode
from idleness_adapters.acp.jsonrpc import Json, part, request
from idleness_adapters.processes.programs import environment_without_ours

_IDLENESS = (sys.executable, "-m", "idleness_adapters")
_BUILD = "until [ -e finished ]; do sleep 0.1; done\n"
"""It runs until the demo has made its point, however slow the machine."""


class _Stage:
    """The real proxy around the bundled agent, with this process as its client."""

    def __init__(self, folder: Path, proxy: subprocess.Popen[bytes]) -> None:
        self.folder, self._proxy, self._ids = folder, proxy, itertools.count(1)
        self.call("initialize", protocolVersion=1, clientCapabilities={})
        self._session = self.call("session/new", cwd=str(folder), mcpServers=[])["sessionId"]

    def call(self, method: str, **params: Any) -> Json:
        assert self._proxy.stdin is not None
        self._proxy.stdin.write(encode(request(next(self._ids), method, params)) + b"\n")
        self._proxy.stdin.flush()
        answer = self.listen(lambda message: "id" in message)
        if "error" in answer:
            raise click.ClickException(answer["error"]["message"])
        return part(answer, "result")

    def listen(self, until: Callable[[Json], bool]) -> Json:
        for line in self._proxy.stdout or ():
            message: Json = json.loads(line)
            if said := part(message, "params", "update", "content").get("text"):
                click.echo(f"   agent: {said}")
            if until(message):
                return message
        raise click.ClickException("the proxy exited")

    def say(self, words: str) -> None:
        click.echo(f"   you:   {words}")
        self.call("session/prompt", sessionId=self._session, prompt=[{"type": "text", "text": words}])

    def ask(self, *arguments: str) -> str:
        command = [*_IDLENESS, *arguments, "--db", str(self.folder / "idleness.db")]
        return subprocess.run(command, env=_environment(), stdout=subprocess.PIPE, text=True).stdout

    def show(self, *arguments: str) -> None:
        click.secho(f"   $ idleness {' '.join(arguments)}", dim=True)
        for line in self.ask(*arguments).splitlines():
            click.echo(f"   {line}")

    def agent_mib(self) -> float:
        agents = psutil.Process(self._proxy.pid).children(recursive=True)
        return sum(each.memory_info().rss for each in agents) / 2**20

    def finished_sleep(self) -> Json:
        for _ in range(40):
            for run in json.loads(self.ask("runs", "demo", "--json"))["runs"]:
                if (run["kind"], run["phase"]) == ("sleep", "completed"):
                    return part(run)
            time.sleep(0.2)
        raise click.ClickException("the agent did not go to sleep")


@click.command()
def demo() -> None:
    """Watch a small bundled agent stay awake for its work, sleep, and wake. It needs no key or network.

    \b
    Example:
      idleness demo
    """
    with tempfile.TemporaryDirectory(prefix="idleness-demo-") as name:
        options = ["--workspace", "demo", "--idle-after", "2s", "--db", f"{name}/idleness.db"]
        agent = [sys.executable, "-m", "idleness_adapters.demo.agent", name]
        with subprocess.Popen(
            [*_IDLENESS, "run", *options, "--", *agent],
            env=_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as proxy:
            _play(_Stage(Path(name), proxy))
    click.echo("\nTo do this for your own agent: idleness run -- claude-agent-acp")


def _play(stage: _Stage) -> None:
    _heading("1. An agent runs behind the proxy, with an idle interval of 2 s.")
    stage.say("The release is called Heron.")
    awake = stage.agent_mib()
    (stage.folder / "build.sh").write_text(_BUILD)
    stage.say("run sh build.sh")

    _heading("2. Its turn is over, but its command is not, so a sleep is refused.")
    stage.show("sleep", "demo")

    _heading("3. The command ends. After 2 s of quiet, the sleep has three gates to pass.")
    (stage.folder / "finished").touch()
    stage.listen(lambda message: part(message, "params", "update").get("status") in ("completed", "failed"))
    for receipt in stage.finished_sleep()["receipts"]:
        gate = receipt["action"] in GATES
        found = f", verdict {receipt['verdict']['reason']}" if gate else ""
        click.echo(f"   {'gate' if gate else '':5}{receipt['action']:15}{receipt['status']}{found}")
    click.echo(f"   The agent's memory: {awake:.0f} MiB awake, {stage.agent_mib():.0f} MiB now.")

    _heading("4. The next prompt wakes it, and it remembers.")
    stage.say("What have I told you?")


def _environment() -> dict[str, str]:
    """The user's own settings must not change the story."""
    return environment_without_ours() | {"IDLENESS_CONFIG": os.devnull}


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)
