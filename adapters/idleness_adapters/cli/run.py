"""`idleness run`: one proxy on stdio, with all that belongs to a whole process."""

import os
import sys
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import click

from idleness.evidence.processes import go_between
from idleness.values import digest
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.monitor import Monitor
from idleness_adapters.cli.managing import (
    FILE,
    AgentCommand,
    AgentOptions,
    CannotRun,
    agents_environment,
    agents_folder,
    decider_for,
    with_agent_options,
    workspace_name,
)
from idleness_adapters.cli.settings import Settings
from idleness_adapters.cli.stdio import run_on_stdio, serve
from idleness_adapters.files.home import Home
from idleness_adapters.files.sessions import AliasFiles, NoticeFiles
from idleness_adapters.processes.programs import become
from idleness_adapters.processes.subreaper import Subreaper
from idleness_adapters.proxy.links.child import ChildLauncher
from idleness_adapters.proxy.links.pipes import PipeLink
from idleness_adapters.proxy.ports import AgentFailure
from idleness_adapters.proxy.proxy import Proxy
from idleness_adapters.proxy.supervisor import ProxyContext
from idleness_adapters.resident.bridge import DOOR
from idleness_adapters.stores import open_store


@click.command(cls=AgentCommand, context_settings={"allow_interspersed_args": False})
@with_agent_options
@click.option("--record", type=FILE, help="Append a trace for `replay`. It holds no content.")
@click.option(
    "--outlive",
    is_flag=True,
    help="Go on working when the editor quits. The next run with this folder and command rejoins the agent.",
)
def run(settings: Settings, record: Path | None, outlive: bool, **given: Any) -> None:
    """Run an ACP agent, put it to sleep when it is idle, and wake it on the next prompt.

    Give this command to your editor in place of the agent's own.

    \b
    Example:
      idleness run --idle-after 10m -- claude-agent-acp
    """
    options = AgentOptions(**given)
    if os.isatty(0):
        # No client speaks ACP through a terminal. One runs its agent's command in one for the user to log in.
        click.echo("idleness: not managing this program; in a terminal, use `idleness term`", err=True)
        become(options.agent)
    if outlive and DOOR not in os.environ:
        from idleness_adapters.cli.outlive import join  # Late, because most proxies end with their editor.

        name = digest(str(agents_folder()), options.agent, options.workspace)
        run_on_stdio(partial(join, Home(settings.db).folder("residents") / name))
    run_on_stdio(partial(_run, settings, options, record))


async def _run(settings: Settings, options: AgentOptions, record: Path | None) -> int:
    home, store, workspace = Home(settings.db), open_store(settings.db), workspace_name(options)
    recorder = daemon = None
    if record:
        from idleness_adapters.traces.recording import Recorder

        recorder = Recorder(record)
    folder, subreaper = agents_folder(), Subreaper.become()
    conversation = Conversation(Monitor(settings.policy), AliasFiles(home), recorder, NoticeFiles(home))
    if door := os.environ.pop(DOOR, None):
        from idleness_adapters.cli.outlive import Daemon

        daemon = Daemon(Path(door), conversation, store.clock)
    context = ProxyContext(
        workspace,
        daemon.hub if daemon else PipeLink(sys.stdin.fileno(), sys.stdout.fileno()),
        ChildLauncher(
            options.agent,
            folder,
            agents_environment(workspace, options.server, settings.db),
            subreaper,
            end_detached=options.end_detached,
            stderr=daemon.last_words.take if daemon else bytes,
        ),
        conversation,
        store.clock,
        options.wake_timeout,
        go_between=go_between(options.agent),
    )
    async with AsyncExitStack() as stack:
        make_decider = await decider_for(stack, settings, options, store, workspace, folder)
        if recorder:
            stack.callback(recorder.flush)
        proxy, leaving = Proxy(context, make_decider), anyio.CancelScope()
        beside: list[Callable[[], Coroutine[object, object, None]]] = []
        beside += [recorder.flush_often] if recorder else []
        beside += [partial(daemon.stay, proxy, leaving)] if daemon else []
        try:
            with leaving:
                return await serve(proxy, *beside, child_exited=subreaper.reap if subreaper else None)
            return 0
        except AgentFailure as failure:
            raise CannotRun(str(failure)) from None
