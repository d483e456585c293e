"""What the engines share. They keep a stopped workspace's disk, so `verify` checks that, and not a copy."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

from pydantic import Field

from idleness import Call, Cause, Degraded, Invalid, Inventory, RuntimeFailure, Saved
from idleness.ports import Abilities
from idleness_adapters.fleet.names import LabelKey, LabelValue
from idleness_adapters.resident.entering import Entrance, Execution, enter
from idleness_adapters.runtimes.command import AddedCommands, Arguments, CommandRuntime
from idleness_adapters.runtimes.fences import Fences
from idleness_adapters.runtimes.steps import ConfiguredRuntime

_SCRATCH = ("/tmp", "/run", "/dev", "/sys", "/var/tmp", "/var/run", "/var/lock", "/var/log", "/var/cache")


@dataclass(frozen=True, slots=True)
class Disk:
    """Where a workspace's files are."""

    name: str
    hazard: RuntimeFailure | None
    """Why not to stop it. `allow_degraded` overrules only a `Degraded`."""


class EngineTable(AddedCommands):
    selector: dict[LabelKey, LabelValue] = Field(default={})
    """The labels that a workspace must also have."""
    agent: Arguments | None = None
    """What the gateway runs inside."""


class EngineRuntime(ConfiguredRuntime, Inventory):
    """The table's own commands, if it has any, take a copy as well."""

    def __init__(self, table: EngineTable, folder: Path, fences: Fences) -> None:
        if bool(table.snapshot) != bool(table.verify) or (table.discard and not table.snapshot):
            raise Invalid("verify" if table.snapshot else "snapshot", "a copy needs both snapshot and verify")
        self._commands, self._copies = CommandRuntime(table, folder, fences), table.snapshot is not None
        self.selector = table.selector
        added = self._commands.abilities
        self.abilities = replace(
            Abilities.from_methods(self),
            notify=added.notify,
            keepalive=added.keepalive,
            discard=added.discard,
            attach=partial(self._attach, table.agent) if table.agent else None,
        )

    @abstractmethod
    async def execute(self, workspace: str, command: Sequence[str]) -> Execution:
        """Start a command inside it."""

    def _attach(self, command: Sequence[str], call: Call) -> Entrance:
        shell = partial(self.execute, call.workspace, ["sh"])
        return Entrance(partial(enter, shell, call.workspace), tuple(command))

    @abstractmethod
    async def disk(self, workspace: str) -> Disk:
        """Raise `missing()` if there is no such workspace."""

    async def check(self) -> None:
        """An engine that is down is no error: it is watched from when it comes up."""
        await self._commands.check()

    async def snapshot(self, call: Call) -> Saved:
        disk = await self.disk(call.workspace)
        if disk.hazard and not isinstance(disk.hazard, Degraded):
            raise disk.hazard
        return await self._commands.snapshot(call) if self._copies else Saved(disk.name)

    async def verify(self, call: Call) -> None:
        if self._copies:
            await self._commands.verify(call)
        if hazard := (await self.disk(call.workspace)).hazard:
            raise hazard


def missing(workspace: str) -> RuntimeFailure:
    return RuntimeFailure(f"{workspace} is gone, or has lost its label", cause=Cause.MISSING)


def emptied(temporary_mounts: Iterable[str], working_folder: str) -> Degraded | None:
    """A stop empties these. That is harmless only where programs expect it, and nobody works."""
    for mount in map(PurePosixPath, temporary_mounts):
        scratch = any(map(mount.is_relative_to, _SCRATCH)) or ".cache" in mount.parts
        if not scratch or PurePosixPath(working_folder).is_relative_to(mount):
            return Degraded(f"a stop would empty {mount}", cause=Cause.TEMPORARY_MOUNT)
    return None


def cause_of_status(status: int) -> Cause | None:
    if status in (401, 403):
        return Cause.FORBIDDEN
    return Cause.UNREACHABLE if status in (502, 503, 504) else None
