"""`idleness serve`."""

import logging
import signal
import socket
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import anyio
import click

from idleness import Invalid, Limits, Policy, Retention, SleepController, SystemClock
from idleness.durations import DAY
from idleness_adapters.cli.listening import address_options, admin_token, extra, read_token
from idleness_adapters.cli.reloading import Configuration
from idleness_adapters.cli.settings import Settings, with_settings
from idleness_adapters.files.events import EventLog
from idleness_adapters.files.home import Home
from idleness_adapters.fleet.housekeeping import keep_house
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.runtimes.fences import Fences
from idleness_adapters.service.http.logs import log_run, start_logging
from idleness_adapters.stores import open_store

log = logging.getLogger("idleness")

PORT = 4353


def _withdrawn(context: click.Context, option: click.Parameter, value: str | None) -> None:
    if value is not None:
        raise Invalid(
            option.opts[0], "agents now outlive the service, and no replica calls another: leave it out"
        )


@click.command()
@with_settings(Policy, Limits, Retention)
@address_options(PORT)
@click.option("--events", type=Path, metavar="FILE", help="Append each run that ends, as a line of JSON.")
@click.option("--drain", hidden=True, expose_value=False, callback=_withdrawn)
@click.option("--advertise", hidden=True, expose_value=False, callback=_withdrawn)
@click.option(
    "--log-level",
    envvar="IDLENESS_LOG_LEVEL",
    type=click.Choice(["debug", "info", "warning"], case_sensitive=False),
    default="info",
    help="At info, every run but a sweep is logged. [default: info]",
)
def serve(
    settings: Settings,
    host: str,
    port: int,
    events: Path | None,
    log_level: str,
) -> None:
    """Serve a fleet: activity reports in, verified sleeps and durable wakes out.

    The admin token is IDLENESS_TOKEN. If that is not set, one is made and the log names its file. The
    runtimes come from --config; with none, the service only observes. SIGHUP reads that file again.

    \b
    Example:
      idleness serve --config fleet.toml --idle-after 10m
    """
    with extra("server"):
        from idleness_adapters.service.http.server import listen

    with listen(host, port) as listener:
        start_logging(log_level)
        anyio.run(_serve, settings, listener, events)


async def _serve(
    settings: Settings,
    listener: socket.socket,
    events_file: Path | None,
) -> None:
    with extra("server"):
        from idleness_adapters.service.gateway.gateway import Gateway
        from idleness_adapters.service.http.app import create_app
        from idleness_adapters.service.http.server import serve_until_signal, url_of

    home, store = Home(settings.db), open_store(settings.db)
    async with AsyncExitStack() as stack:
        hangups = stack.enter_context(anyio.open_signal_receiver(signal.SIGHUP))
        await (configuration := Configuration(settings, store.clock, stack)).open()
        events = stack.enter_context(EventLog(events_file)) if events_file else None
        await stack.enter_async_context(store)
        controller = SleepController(store, clock=store.clock)
        configuration.apply(controller)
        controller.on_run(log_run)
        if events:
            controller.on_run(events.append)
        fleet, fences = LocalFleet(controller, home), Fences(home)
        if not await store.tally():
            await fences.forget(SystemClock().now())  # A new store counts its tokens from the start.

        token, token_file = admin_token(home)
        gateway, url = Gateway(fleet, socket.gethostname()), url_of(listener)
        app = create_app(fleet, token, read_token=read_token(), gateway=gateway)
        log.info("listening on %s", url, extra={"url": url, "tokenFile": token_file and str(token_file)})
        if not configuration.runtimes:
            log.warning("no runtime is configured, so this only observes; register with runtime 'none'")
        await serve_until_signal(
            app,
            listener,
            controller.run,
            partial(keep_house, controller, home, events),
            partial(_forget_old_fences, fences, controller),
            partial(configuration.follow, hangups, controller),
        )
        log.info("stopped")


async def _forget_old_fences(fences: Fences, controller: SleepController) -> None:
    clock = SystemClock()
    while True:
        await clock.sleep(controller.retention.gc_every)
        try:
            await fences.forget(clock.now() - max(controller.retention.max_age, DAY))
        except OSError as error:
            log.warning("gc failed: %s", error)
