"""`idleness connect`: a proxy on stdio whose agent is behind a service's gateway."""

import os
import sys
from urllib.parse import urlencode

import anyio
import click

from idleness import Clock, Invalid, Policy, Refused, SystemClock
from idleness.durations import LONGEST, Duration
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.dialects import Quirks, dialect_of
from idleness_adapters.acp.monitor import Monitor
from idleness_adapters.cli.settings import DurationType
from idleness_adapters.cli.stdio import run_on_stdio, serve
from idleness_adapters.files.home import Home, default_db
from idleness_adapters.files.sessions import AliasFiles
from idleness_adapters.proxy.links.pipes import PipeLink
from idleness_adapters.proxy.ports import AgentFailure, Decider, Link
from idleness_adapters.proxy.proxy import Proxy
from idleness_adapters.proxy.status import AgentStatus
from idleness_adapters.proxy.supervisor import ProxyContext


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
    help="How long to go on trying to reconnect, and to wait for the workspace.",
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
    try:
        return await serve(proxy_to_gateway(client, server, token, workspace, agent, patience, SystemClock()))
    except AgentFailure as failure:
        raise Refused(str(failure)) from None


def proxy_to_gateway(
    client: Link, server: str, token: str, workspace: str, agent: str | None, patience: Duration, clock: Clock
) -> Proxy:
    # Only here, because listing the commands imports this module.
    from idleness_adapters.client.http import checked_token, web_address, workspace_path
    from idleness_adapters.proxy.links.websocket import GatewayLauncher

    url = (
        str(web_address("--server", server)).rstrip("/")
        + workspace_path(workspace, "acp")
        + (f"?{urlencode({'agent': agent})}" if agent else "")
    )
    launcher = GatewayLauncher(url, checked_token(token), clock, patience)
    # The service's own proxy applies every bound.
    monitor = Monitor(Policy(max_work=LONGEST, ceiling=LONGEST))
    conversation = Conversation(monitor, AliasFiles(Home(str(default_db()))), quirks_of=_behind_a_gateway)
    return Proxy(ProxyContext(workspace, client, launcher, conversation, clock, patience), lambda _: Nobody())


def _behind_a_gateway(agent_name: str) -> type[Quirks]:
    """The gateway follows a conversation to its new id, and goes on answering to the old one."""
    unmoved = {"clears": (), "resume_replays": False, "conversation_id": Quirks.conversation_id}
    return type("Relayed", (dialect_of(agent_name),), unmoved)


class Nobody(Decider):
    """The service decides about sleep."""

    async def before_launch(self) -> None:
        return None

    async def agent_lost(self, last: AgentStatus) -> bool:
        return False

    def changed(self) -> None:
        return None

    async def run(self) -> None:
        await anyio.sleep_forever()
