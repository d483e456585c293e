"""A replica's way to its workspaces' residents: for clients, and for the controller's gates."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Self

import anyio

from idleness import Busy, Call, Cause, Presence, Refused, RuntimeFailure, Sighting, State, Workspace
from idleness.controller.attachments import Heard
from idleness.controller.claims import unclaimed_call
from idleness.decisions.depth import Depth
from idleness.durations import SECOND, Duration
from idleness.evidence.expected import Expected
from idleness.ports import AgentHost
from idleness.records.runtime_facts import Ability
from idleness.values import Value
from idleness_adapters.acp.jsonrpc import Json
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.proxy.links.lines import Lines
from idleness_adapters.proxy.ports import Listener
from idleness_adapters.resident.entering import Entrance, Execution, Unusable
from idleness_adapters.resident.protocol import (
    Failed,
    Look,
    Seal,
    Status,
    Statuses,
    Terms,
    control,
    control_in,
)

DEFAULT_AGENT = "agent"


class Line(Listener):
    """A connection to a resident, in lines. Whatever it sends, no more than one frame's worth is kept."""

    def __init__(self, execution: Execution) -> None:
        self._execution, self._splitter = execution, Lines(self)
        self._lines: list[bytes] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.move_on_after(5, shield=True), suppress(RuntimeFailure):
            await self._execution.close()

    async def read(self) -> list[bytes]:
        while not self._lines:
            if not (data := await self._execution.read()):
                raise RuntimeFailure("the connection to its resident has ended")
            self._splitter.feed(data)
        lines, self._lines = self._lines, []
        if lines[-1].startswith(b"!Failed ") and isinstance(failed := control_in(lines[-1]), Failed):
            raise RuntimeFailure(f"its resident has met a fault: {failed.problem[:200]!r}")
        return lines

    async def write(self, *lines: bytes) -> None:
        await self._execution.write(b"\n".join((*lines, b"")))

    def frames(self, frames: list[bytes]) -> None:
        self._lines += frames

    def too_large(self, envelope: Json) -> None: ...

    def pressure_changed(self) -> None: ...

    def ended(self) -> None: ...


class Gateway(AgentHost):
    def __init__(self, fleet: LocalFleet, machine: str) -> None:
        self.fleet, self.controller, self._machine = fleet, fleet.controller, machine
        self._first_looks = anyio.Semaphore(2)
        self.controller.attend(self)
        self.on_prompt_delivered: Callable[[Depth, Duration], None] = lambda *_: None
        """Of a prompt to a sleeping workspace: how deep that slept, and how long the prompt waited."""

    def way_in(self, workspace: Workspace) -> Callable[[Call], Awaitable[Entrance]]:
        attach = self.controller.abilities(workspace.runtime).attach
        if attach is None or not self.controller.owns(workspace):
            raise Refused(f"the runtime {workspace.runtime!r} has no agent to run: give it `agent`")
        return attach

    async def entrance(self, workspace: Workspace) -> Entrance:
        call = replace(unclaimed_call(workspace), resident_user=workspace.resident_user)
        enter = self.controller.abilities(workspace.runtime).enter or self.way_in(workspace)
        entrance: Entrance = await enter(call)
        return entrance

    async def terms(self, workspace: Workspace, entrance: Entrance) -> Terms:
        policy = self.controller.policy_of(workspace)
        return Terms(
            (workspace.created_at, workspace.version) if workspace.state.running else None,
            policy.model_dump(mode="json"),
            await self.controller.admin.may_close_sessions(workspace),
            Expected(entrance.checks, workspace.proxies_spoke_at),
        )

    async def record(self, id: str, *statuses: Status, user: str, whole: bool = False) -> Workspace:
        heard = {
            each.agent: Heard(
                each.report, each.saved, each.aliases, each.running, each.clients, each.crashes, each.closes
            )
            for each in statuses
        }
        return await self.controller.attachments.record(id, heard, self._machine, user=user, whole=whole)

    # As the controller's agent_host

    async def look(self, workspace: Workspace, run: str = "") -> None:
        """Where it can, it starts a resident to do the looking."""
        # A service that is new to an engine discovers all its workspaces at once, and those looks can wait.
        async with (
            nullcontext() if run or workspace.has_resident or workspace.group_name else self._first_looks
        ):
            await self._look(workspace, run)

    async def _look(self, workspace: Workspace, run: str) -> None:
        entrance, enter = await self.entrance(workspace), workspace.can(Ability.ENTER)
        homes = (entrance.environment.get("HOME"),) if entrance.command else ()
        look = Look(await self.terms(workspace, entrance), run, entrance.lasting, homes)
        try:
            answer = await self._ask(workspace, entrance, look, start=enter)
        except RuntimeFailure as error:
            is_opaque = isinstance(error, Unusable) or (
                error.cause is Cause.FORBIDDEN and not entrance.command
            )
            if not enter or workspace.has_resident or not (is_opaque or await self._is_down(workspace)):
                raise
            await self.controller.attachments.record_sight(workspace.id, None, is_opaque=is_opaque)
        else:
            if enter:
                await self.controller.attachments.record_sight(workspace.id, answer.not_kept)

    async def seal(self, workspace: Workspace, run: str, *, forced: bool) -> None:
        assert workspace.state is State.STOPPING
        seal = Seal((workspace.created_at, workspace.version), run, not workspace.frozen, forced)
        if (await self._ask(workspace, await self.entrance(workspace), seal, start=False)).busy:
            raise Busy

    async def _is_down(self, workspace: Workspace) -> bool:
        """As in a crash loop, which must not keep it awake."""
        inspect, restarts = self.controller.abilities(workspace.runtime).inspect, set()
        if inspect is None:
            return False
        for pause in 0, SECOND:
            await self.controller.clock.sleep(pause)
            seen = await inspect(unclaimed_call(workspace))
            sighting = seen if isinstance(seen, Sighting) else Sighting(seen)
            restarts.add(sighting.restarts)
            if sighting.presence is not Presence.RUNNING:
                return True
        return len(restarts) > 1

    async def _ask(
        self, workspace: Workspace, entrance: Entrance, question: Value, *, start: bool
    ) -> Statuses:
        """Store the answer too. Only the workspace can say that no resident runs."""
        answer: Value | None = Statuses(())
        if execution := await entrance.connect(start):
            async with Line(execution) as line:
                await line.write(control(question))
                answer = control_in((await line.read())[0])
        if not isinstance(answer, Statuses):
            raise RuntimeFailure("its resident's answer cannot be read")
        await self.record(workspace.id, *answer.agents, user=entrance.user, whole=True)
        return answer
