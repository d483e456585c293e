"""`idleness run`: one proxy on stdio, with all that belongs to a whole process."""

import logging
import os
import re
import secrets
import shutil
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click

from idleness import Invalid, Policy, Refused
from idleness.durations import Duration
from idleness.evidence.processes import go_between
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.monitor import Monitor
from idleness_adapters.cli.settings import DurationType, Settings, with_settings
from idleness_adapters.cli.stdio import run_on_stdio, serve
from idleness_adapters.files.events import EventLog, InUse
from idleness_adapters.files.home import Home
from idleness_adapters.files.proxy_name import ProxyName
from idleness_adapters.files.sessions import AliasFiles, NoticeFiles
from idleness_adapters.files.snapshots import Snapshots
from idleness_adapters.processes.subreaper import Subreaper
from idleness_adapters.proxy.deciders.local import LocalDecider
from idleness_adapters.proxy.deciders.local_record import Storage
from idleness_adapters.proxy.links.child import ChildLauncher
from idleness_adapters.proxy.links.pipes import PipeLink
from idleness_adapters.proxy.ports import AgentFailure, Control, Decider
from idleness_adapters.proxy.proxy import Proxy
from idleness_adapters.proxy.supervisor import ProxyContext
from idleness_adapters.stores import open_store

log = logging.getLogger("idleness")

_FIRST = ("idle_after", "sleep_mode", "workspace", "observe", "config")
_FOR_A_SERVICE = ("keepalive", "lookup_timeout", "sleep_while_waiting")
_FILE = click.Path(dir_okay=False, resolve_path=True, path_type=Path)


class _CannotRun(click.ClickException):
    exit_code = 127


@dataclass(frozen=True, slots=True)
class _Options:
    agent: tuple[str, ...]
    workspace: str | None
    snapshot: tuple[Path, ...]
    record: Path | None
    events: Path | None
    server: str | None
    session: str | None
    wake_timeout: Duration
    end_detached: bool


class _Run(click.Command):
    """Its help puts the few options that matter first."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if error.option_name.removeprefix("--").removeprefix("no-").replace("-", "_") in _FOR_A_SERVICE:
                raise Invalid(error.option_name, "only `idleness serve` uses it, so leave it out") from None
            raise

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = {
            each.name: record for each in self.get_params(ctx) if (record := each.get_help_record(ctx))
        }
        with formatter.section("Options"):
            formatter.write_dl([options.pop(name) for name in _FIRST])
        with formatter.section("Seldom needed"):
            formatter.write_dl(list(options.values()))


@click.command(cls=_Run, context_settings={"allow_interspersed_args": False})
@with_settings(Policy, but=_FOR_A_SERVICE)
@click.argument("agent", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option("--workspace", metavar="NAME", help="Its name in other commands. [default: after this folder]")
@click.option(
    "--snapshot",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="Archive this path before each sleep. Repeat it for more.",
)
@click.option("--record", type=_FILE, help="Append a trace for `replay`. It holds no content.")
@click.option("--events", type=_FILE, help="Append each decision as a line of JSON.")
@click.option(
    "--server",
    envvar="IDLENESS_SERVER",
    metavar="URL",
    help="Only report to this service, with the token in IDLENESS_TOKEN.",
)
@click.option(
    "--session",
    envvar="IDLENESS_SESSION",
    metavar="ID",
    help="With --server: report as this. [default: agent]",
)
@click.option(
    "--wake-timeout",
    envvar="IDLENESS_WAKE_TIMEOUT",
    type=DurationType(),
    default="2m",
    show_default=True,
    help="How long the agent may take to start and reopen a session.",
)
@click.option(
    "--end-detached",
    envvar="IDLENESS_END_DETACHED",
    is_flag=True,
    help="Also end processes that have left the agent, such as tmux and nohup jobs.",
)
def run(settings: Settings, **given: Any) -> None:
    """Run an ACP agent, put it to sleep when it is idle, and wake it on the next prompt.

    Give this command to your editor in place of the agent's own.

    \b
    Example:
      idleness run --idle-after 10m -- claude-agent-acp
    """
    options = _Options(**given)
    if not options.wake_timeout:
        raise Invalid("--wake-timeout", "must be more than 0s")
    if shutil.which(options.agent[0]) is None:
        raise _CannotRun(f"cannot run {options.agent[0]}: no such program, or it is not executable")
    if os.isatty(0):
        # No client speaks ACP through a terminal. One runs its agent's command in one for the user to log in.
        os.execvp(options.agent[0], options.agent)
    run_on_stdio(partial(_run, settings, options))


async def _run(settings: Settings, options: _Options) -> int:
    home, store, workspace = Home(settings.db), open_store(settings.db), _workspace(options)
    recorder = None
    if options.record:
        from idleness_adapters.traces.recording import Recorder

        recorder = Recorder(options.record)
    folder, subreaper = _folder(), Subreaper.become()
    context = ProxyContext(
        workspace,
        PipeLink(sys.stdin.fileno(), sys.stdout.fileno()),
        ChildLauncher(
            options.agent,
            folder,
            _environment(workspace, options.server, settings.db),
            subreaper,
            end_detached=options.end_detached,
        ),
        Conversation(Monitor(settings.policy), AliasFiles(home), recorder, saved_notices=NoticeFiles(home)),
        store.clock,
        options.wake_timeout,
        go_between=go_between(options.agent),
    )
    async with AsyncExitStack() as stack:
        if options.server:
            make_decider = _reporting(stack, options, options.server, workspace, settings.policy, home)
        else:
            stack.push_async_callback(store.close)
            name, snapshots = (
                ProxyName(home, workspace),
                Snapshots(home, [*map(Path.absolute, options.snapshot)]),
            )
            events = _events(stack, options.events)
            storage = Storage(
                store,
                store.clock,
                home,
                snapshots,
                name,
                settings.retention,
                settings.limits,
                events,
                str(folder),
                store.reopen,
            )
            make_decider = partial(LocalDecider, storage=storage)
            await name.claim(store.clock)
        if recorder:
            stack.callback(recorder.flush)
        beside = [recorder.flush_often] if recorder else []
        try:
            return await serve(
                Proxy(context, make_decider), *beside, child_exited=subreaper.reap if subreaper else None
            )
        except AgentFailure as failure:
            raise _CannotRun(str(failure)) from None


def _workspace(options: _Options) -> str:
    if options.server:
        if workspace := options.workspace or os.environ.get("IDLENESS_WORKSPACE"):
            return workspace
        raise Invalid("--workspace", "with --server, give the id under which the workspace is registered")
    if options.workspace is None:
        # Never from the environment: there it names the proxy under which this one may be running.
        name = re.sub(r"[^\w.]+", "-", Path.cwd().name).strip("-")[:40]
        return f"{name or 'agent'}-{secrets.token_hex(3)}"
    if not (0 < len(options.workspace) <= 200 and options.workspace.isprintable()):
        raise Invalid("--workspace", "a name is 1 to 200 printable characters")
    return options.workspace


def _folder() -> Path:
    """By the name under which we were started in it, so that a link which is moved on is followed."""
    with suppress(OSError):
        if (named := Path(os.environ.get("PWD", ""))).is_absolute() and named.samefile("."):
            return named
    return Path.cwd()


def _environment(workspace: str, server: str | None, db: str) -> dict[str, str]:
    """With this, `idleness hold` in the agent's shell finds its workspace."""
    return {
        **os.environ,
        "IDLENESS_WORKSPACE": workspace,
        **({"IDLENESS_SERVER": server} if server else {"IDLENESS_DB": db}),
    }


def _events(stack: AsyncExitStack, path: Path | None) -> EventLog | None:
    try:
        return stack.enter_context(EventLog(path)) if path else None
    except InUse as error:
        # An editor starts every agent with the same flags, and the second must still work.
        log.warning("%s, so this proxy writes none", error)
        return None


def _reporting(
    stack: AsyncExitStack, options: _Options, url: str, workspace: str, policy: Policy, home: Home
) -> Callable[[Control], Decider]:
    from idleness_adapters.proxy.deciders.reporting import (
        ReportingDecider,  # httpx is large, and seldom needed.
    )
    from idleness_adapters.reporter import DEFAULT_SESSION, Reporter

    if options.snapshot or options.events or policy.observe:
        raise Invalid("--server", "the service decides, so --snapshot, --events and --observe belong there")
    session, token = options.session or DEFAULT_SESSION, os.environ.get("IDLENESS_TOKEN", "")
    reporter = Reporter(url, workspace, token, session=session, policy=policy)
    try:
        lock = home.claim_reporter(url, workspace, session)
    except OSError as error:
        log.warning("cannot check for another proxy that reports as %r: %s", session, error)
    else:
        if lock is None:
            raise Refused(f"another proxy is reporting as {session!r}: give this one another --session")
        stack.callback(lock.release)
    return partial(ReportingDecider, reporter=reporter)
