"""`idleness term`: one agent in a terminal, with all that belongs to a whole process."""

import asyncio
import logging
import os
import resource
import selectors
import signal
import sys
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

import anyio
import click

from idleness.evidence.processes import go_between
from idleness_adapters.acp.monitor import Monitor
from idleness_adapters.cli.managing import (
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
from idleness_adapters.processes.programs import as_a_shell_would, become
from idleness_adapters.processes.subreaper import Subreaper
from idleness_adapters.proxy.ports import AgentFailure
from idleness_adapters.stores import open_store
from idleness_adapters.terminal.agent import TerminalAgent, TerminalContext
from idleness_adapters.terminal.programs import program_for
from idleness_adapters.terminal.terminals import has_a_terminal

_PASSED_ON = signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTSTP


@click.command(cls=AgentCommand, context_settings={"allow_interspersed_args": False})
@with_agent_options
def term(settings: Settings, **given: Any) -> None:
    """Run an agent in this terminal, put it to sleep when it is idle, and wake it on the next key.

    It knows claude, codex, gemini and opencode. Any other program is only ever frozen. With no terminal,
    or a command that is not interactive, it just runs the command.

    \b
    Example:
      alias claude='idleness term -- claude'
    """
    options = AgentOptions(**given)
    if not (has_a_terminal() and program_for(options.agent)(options.agent[1:]).is_interactive):
        become(options.agent)
    if (leads := go_between(options.agent)) and not options.server:
        click.echo(f"idleness: `{leads}` is left awake: run `idleness term` where the agent runs", err=True)
    logging.getLogger().addHandler(logging.NullHandler())  # The screen is the program's.
    code = anyio.run(partial(_run, settings, options), backend_options={"loop_factory": _loop})
    if code < 0:  # A shell tells a death by a signal from any exit code.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(as_a_shell_would(code))


async def _run(settings: Settings, options: AgentOptions) -> int:
    store, workspace, folder = open_store(settings.db), workspace_name(options), agents_folder()
    context = TerminalContext(
        workspace,
        options.agent,
        folder,
        agents_environment(workspace, options.server, settings.db),
        Monitor(settings.policy),
        store.clock,
        options.wake_timeout,
        options.end_detached,
        Subreaper.become(),
    )
    async with AsyncExitStack() as stack:
        agent = TerminalAgent(context, await decider_for(stack, settings, options, store, workspace, folder))
        loop = asyncio.get_running_loop()
        for number in _PASSED_ON:
            loop.add_signal_handler(number, agent.signalled, number)
        loop.add_signal_handler(signal.SIGWINCH, agent.resized)
        if context.subreaper:
            loop.add_signal_handler(signal.SIGCHLD, context.subreaper.reap)
        try:
            return await agent.run()
        except AgentFailure as failure:
            raise CannotRun(str(failure)) from None


def _loop() -> asyncio.AbstractEventLoop:
    # Only `select` takes terminals everywhere.
    return asyncio.SelectorEventLoop(None if sys.platform == "linux" else selectors.SelectSelector())
