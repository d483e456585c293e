"""The service's configuration, which SIGHUP has it read again."""

import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack

import click

from idleness import Clock, IdlenessError, Invalid, Runtime, SleepController
from idleness_adapters.cli.runtimes import open_runtimes
from idleness_adapters.cli.settings import Settings
from idleness_adapters.runtimes.steps import NoRuntime
from idleness_adapters.service.http.open_files import fitted

log = logging.getLogger("idleness")

NO_RUNTIME = "none"


class Configuration:
    """Runtimes that it replaces stay open until `stack` ends, because a run or an agent may be using one."""

    def __init__(self, settings: Settings, clock: Clock, stack: AsyncExitStack) -> None:
        self._settings, self._clock, self._stack = settings, clock, stack
        self.runtimes: Mapping[str, Runtime] = {}

    async def open(self) -> None:
        self.runtimes = await self._opened(self._settings)

    def apply(self, controller: SleepController) -> None:
        settings = self._settings
        controller.reconfigure(
            self.runtimes or {NO_RUNTIME: NoRuntime([])},
            settings.policy if self.runtimes else settings.policy.overridden({"observe": True}),
            limits=fitted(settings.limits, len(self.runtimes)),
            retention=settings.retention,
        )

    async def follow(self, hangups: AsyncIterator[object], controller: SleepController) -> None:
        """All of a new configuration is applied, or none of it."""
        async for _ in hangups:
            try:
                await self._read_again()
            except Exception as error:
                expected = isinstance(error, IdlenessError | click.ClickException)
                log.error("the configuration is kept as it was: %s", error, exc_info=not expected)
            else:
                self.apply(controller)
                log.info("the configuration was read again")

    async def _read_again(self) -> None:
        old, new = self._settings, self._settings.read_again()
        if new.db != old.db:
            raise Invalid(f"{new.config}, db", "a change needs a restart")
        if new.file.get("runtimes") != old.file.get("runtimes"):
            self.runtimes = await self._opened(new)
        self._settings = new

    async def _opened(self, settings: Settings) -> Mapping[str, Runtime]:
        return await self._stack.enter_async_context(open_runtimes(settings, self._clock, check=True))
