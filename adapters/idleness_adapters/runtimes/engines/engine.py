"""What the engines share. They keep a stopped workspace's disk, so `verify` checks that, and not a copy."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import Field

from idleness import Call, Cause, Degraded, Invalid, Inventory, RuntimeFailure, Saved
from idleness.ports import Abilities
from idleness_adapters.fleet.names import LabelKey, LabelValue
from idleness_adapters.resident.entering import Entrance, Execution, enter
from idleness_adapters.runtimes.command import AddedCommands, Arguments, CommandRuntime
from idleness_adapters.runtimes.engines.labels import AGENT, USER, WORKDIR, agent_problems
from idleness_adapters.runtimes.fences import Fences
from idleness_adapters.runtimes.steps import ConfiguredRuntime

_SCRATCH = ("/tmp", "/run", "/dev", "/sys", "/var/tmp", "/var/run", "/var/lock", "/var/log", "/var/cache")


@dataclass(frozen=True, slots=True)
class Description:
    """Of a workspace, as its engine has it now."""

    disk: str
    """The name of where its files are."""
    hazard: RuntimeFailure | None
    """Why not to stop it. `allow_degraded` overrules only a `Degraded`."""
    lasting: tuple[str, ...]
    """The mount points that outlive a stop."""
    labels: Mapping[str, str]
    checks: tuple[str, ...]
    """The commands of its health checks."""


class EngineTable(AddedCommands):
    selector: dict[LabelKey, LabelValue] = Field(default={})
    """The labels that a workspace must also have."""
    agent: Arguments | None = None
    """What the gateway runs inside."""
    agents: dict[str, Arguments] = Field(default_factory=dict)
    """Others, by the names that a label can give. So every command comes from this table."""
    user: str = ""
    workdir: Annotated[str, Field(pattern=r"^/[^\x00]*$")] | None = None
    env: dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], Annotated[str, Field(pattern=r"^[^\x00]*$")]] = (
        Field(default_factory=dict, repr=False)
    )


class EngineRuntime(ConfiguredRuntime, Inventory):
    """The table's own commands, if it has any, take a copy as well."""

    def __init__(self, table: EngineTable, folder: Path, fences: Fences) -> None:
        if bool(table.snapshot) != bool(table.verify) or (table.discard and not table.snapshot):
            raise Invalid("verify" if table.snapshot else "snapshot", "a copy needs both snapshot and verify")
        if table.agents and not table.agent:
            raise Invalid("agent", f"give it too, for a workspace that has no label {AGENT}")
        self._commands, self._copies = CommandRuntime(table, folder, fences), table.snapshot is not None
        self.selector, self.agents = table.selector, table.agents.keys()
        added = self._commands.abilities
        self.abilities = replace(
            Abilities.from_methods(self),
            notify=added.notify,
            keepalive=added.keepalive,
            discard=added.discard,
            attach=partial(self._attach, table) if table.agent else None,
            enter=partial(self._attach, table),
        )

    @abstractmethod
    async def execute(self, workspace: str, command: Sequence[str], user: str = "") -> Execution:
        """Start a command inside it."""

    @abstractmethod
    async def describe(self, workspace: str) -> Description:
        """Raise `missing()` if there is no such workspace."""

    async def _attach(self, table: EngineTable, call: Call) -> Entrance:
        described = await self.describe(call.workspace)
        labels = described.labels
        user = (labels.get(USER) or table.user) if call.resident_user is None else call.resident_user
        folder = labels.get(WORKDIR) or table.workdir
        command = table.agents.get(labels[AGENT]) if labels.get(AGENT) else table.agent
        problems = agent_problems(labels, self.agents).items()
        refusal = next((f"the workspace's label {label} {problem}" for label, problem in problems), None)
        connect = partial(enter, partial(self.execute, call.workspace, ["sh"], user), call.workspace)
        return Entrance(
            connect,
            tuple(command or ()),
            folder,
            table.env,
            user,
            refusal,
            described.lasting,
            described.checks,
        )

    async def check(self) -> None:
        """An engine that is down is no error: it is watched from when it comes up."""
        await self._commands.check()

    async def snapshot(self, call: Call) -> Saved:
        described = await self.describe(call.workspace)
        if described.hazard and not isinstance(described.hazard, Degraded):
            raise described.hazard
        return await self._commands.snapshot(call) if self._copies else Saved(described.disk)

    async def verify(self, call: Call) -> None:
        if self._copies:
            await self._commands.verify(call)
        if hazard := (await self.describe(call.workspace)).hazard:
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
