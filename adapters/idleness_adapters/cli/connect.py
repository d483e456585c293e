"""`idleness connect`: a proxy on stdio whose agent is behind a service's gateway."""

import os
import sys
from urllib.parse import urlencode

import click

from idleness import Clock, Invalid, SystemClock
from idleness.durations import Duration
from idleness_adapters.cli.settings import DurationType
from idleness_adapters.cli.stdio import run_on_stdio, until_a_signal
from idleness_adapters.proxy.links.pipes import PipeLink
from idleness_adapters.proxy.ports import Link
from idleness_adapters.resident.pipe import Pipe


@click.command()
@click.argument("workspace")
@click.option("--server", envvar="IDLENESS_SERVER", metavar="URL", required=True, help="The service.")
@click.option("--agent", metavar="NAME", help="Tells apart several agents in one workspace. [default: agent]")
@click.option(
    "--wake-timeout",
    envvar="IDLENESS_WAKE_TIMEOUT",
    type=DurationType(),
    default="7m",
    show_default=True,
    help="How long to go on trying to reconnect.",
)
def connect(workspace: str, server: str, agent: str | None, wake_timeout: Duration) -> None:
    """Speak ACP on stdio to the agent of a workspace in a fleet, which the next prompt wakes.

    Give this command to your editor in place of the agent's own. The token, or a ticket, is IDLENESS_TOKEN.

    \b
    Example:
      idleness connect my-project --server http://127.0.0.1:4353
    """
    if not wake_timeout:
        raise Invalid("--wake-timeout", "must be more than 0s")
    run_on_stdio(lambda: _connect(workspace, server, agent, wake_timeout))


async def _connect(workspace: str, server: str, agent: str | None, patience: Duration) -> int:
    client, token = PipeLink(sys.stdin.fileno(), sys.stdout.fileno()), os.environ.get("IDLENESS_TOKEN", "")
    return await until_a_signal(
        pipe_to_gateway(client, server, token, workspace, agent, patience, SystemClock()).run
    )


def pipe_to_gateway(
    client: Link, server: str, token: str, workspace: str, agent: str | None, patience: Duration, clock: Clock
) -> Pipe:
    # Only here, because listing the commands imports this module.
    from idleness_adapters.client.http import checked_token, web_address, workspace_path
    from idleness_adapters.resident.websocket import GatewayAddress

    url = (
        str(web_address("--server", server)).rstrip("/")
        + workspace_path(workspace, "acp")
        + (f"?{urlencode({'agent': agent})}" if agent else "")
    )
    return Pipe(client, GatewayAddress(url, checked_token(token)).connect, clock, patience)
