"""What `run` and `term` share: their options, an agent's name and surroundings, and who decides for it."""

import logging
import os
import re
import secrets
import shutil
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click

from idleness import Invalid, Policy, Refused
from idleness.durations import Duration
from idleness_adapters.cli.settings import DurationType, Settings, with_settings
from idleness_adapters.files.events import EventLog, InUse
from idleness_adapters.files.home import Home
from idleness_adapters.files.proxy_name import ProxyName
from idleness_adapters.files.snapshots import Snapshots
from idleness_adapters.proxy.deciders.local import LocalDecider
from idleness_adapters.proxy.deciders.local_record import Storage
from idleness_adapters.proxy.ports import Control, Decider
from idleness_adapters.stores import SqlStore

log = logging.getLogger("idleness")

_FIRST = ("idle_after", "sleep_mode", "workspace", "outlive", "observe", "config")
_FOR_A_SERVICE = ("keepalive", "lookup_timeout", "sleep_while_waiting")
FILE = click.Path(dir_okay=False, resolve_path=True, path_type=Path)


class CannotRun(click.ClickException):
    exit_code = 127


@dataclass(frozen=True, slots=True)
class AgentOptions:
    agent: tuple[str, ...]
    workspace: str | None
    snapshot: tuple[Path, ...]
    events: Path | None
    server: str | None
    session: str | None
    wake_timeout: Duration
    end_detached: bool

    def __post_init__(self) -> None:
        if not self.wake_timeout:
            raise Invalid("--wake-timeout", "must be more than 0s")
        if shutil.which(self.agent[0]) is None:
            raise CannotRun(f"cannot run {self.agent[0]}: no such program, or it is not executable")


class AgentCommand(click.Command):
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
            formatter.write_dl([options.pop(name) for name in _FIRST if name in options])
        with formatter.section("Seldom needed"):
            formatter.write_dl(list(options.values()))


_OPTIONS = (
    with_settings(Policy, but=_FOR_A_SERVICE),
    click.argument("agent", nargs=-1, required=True, type=click.UNPROCESSED),
    click.option(
        "--workspace", metavar="NAME", help="Its name in other commands. [default: after this folder]"
    ),
    click.option(
        "--snapshot",
        multiple=True,
        type=click.Path(exists=True, path_type=Path),
        help="Archive this path before each sleep. Repeat it for more.",
    ),
    click.option("--events", type=FILE, help="Append each decision as a line of JSON."),
    click.option(
        "--server",
        envvar="IDLENESS_SERVER",
        metavar="URL",
        help="Only report to this service, with the token in IDLENESS_TOKEN.",
    ),
    click.option(
        "--session",
        envvar="IDLENESS_SESSION",
        metavar="ID",
        help="With --server: report as this. [default: agent]",
    ),
    click.option(
        "--wake-timeout",
        envvar="IDLENESS_WAKE_TIMEOUT",
        type=DurationType(),
        default="2m",
        show_default=True,
        help="How long the agent may take to start and reopen a session.",
    ),
    click.option(
        "--end-detached",
        envvar="IDLENESS_END_DETACHED",
        is_flag=True,
        help="Also end processes that have left the agent, such as tmux and nohup jobs.",
    ),
)


def with_agent_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


async def decider_for(
    stack: AsyncExitStack,
    settings: Settings,
    options: AgentOptions,
    store: SqlStore,
    workspace: str,
    folder: Path,
) -> Callable[[Control], Decider]:
    home = Home(settings.db)
    if options.server:
        return _reporting(stack, options, options.server, workspace, settings.policy, home)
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
    await name.claim(store.clock)
    return partial(LocalDecider, storage=storage)


def workspace_name(options: AgentOptions) -> str:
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


def agents_folder() -> Path:
    """By the name under which we were started in it, so that a link which is moved on is followed."""
    with suppress(OSError):
        if (named := Path(os.environ.get("PWD", ""))).is_absolute() and named.samefile("."):
            return named
    return Path.cwd()


def agents_environment(workspace: str, server: str | None, db: str) -> dict[str, str]:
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
    stack: AsyncExitStack, options: AgentOptions, url: str, workspace: str, policy: Policy, home: Home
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
