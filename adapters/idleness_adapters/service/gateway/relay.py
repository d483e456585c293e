"""One client's connection: relayed to the resident while there is one, and answered here while there is none.

Whenever the way to the resident changes or breaks, the client's tether is asked for its state again. So
nothing that matters is kept here.
"""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, NoReturn, Protocol

import anyio

from idleness import IdlenessError, NotFound, Policy, RuntimeFailure, State, StoreError, Workspace
from idleness.decisions.depth import Depth
from idleness.durations import SECOND, Duration, Instant
from idleness.records.attachments import SURROUNDINGS, Attachment
from idleness.records.backoff import backoff
from idleness.records.holds import visit_lasts
from idleness.values import Value, replace
from idleness_adapters.acp.jsonrpc import Id
from idleness_adapters.fleet.local import wake_failed
from idleness_adapters.racing import first_of
from idleness_adapters.resident.entering import Entrance, Execution, Unusable
from idleness_adapters.resident.protocol import (
    Again,
    Beat,
    Bye,
    Delivered,
    Hello,
    Join,
    Sealed,
    Status,
    control,
    control_in,
    is_control,
)
from idleness_adapters.resident.saved import Saved
from idleness_adapters.resident.tenant import BEAT
from idleness_adapters.service.gateway.gateway import Gateway, Line
from idleness_adapters.service.gateway.stand_in import StandIn

log = logging.getLogger("idleness")

_POLL, _POLL_FROZEN = 20 * SECOND, 2 * SECOND
"""For what other replicas do. A frozen agent's timer wakes it, and its client should hear that turn."""


class Client(Protocol):
    """A tether, here or at the other end of a socket."""

    async def read(self) -> bytes: ...

    async def write(self, lines: list[bytes]) -> None: ...


class Left(Exception):
    """The client has, and any resident has been told."""


class _WaitingPrompt(NamedTuple):
    """One that found the workspace asleep."""

    id: Id
    since: Instant
    depth: Depth


class Relay:
    """`check` raises if the client may not use the workspace that now has this id."""

    def __init__(
        self,
        gateway: Gateway,
        id: str,
        agent: str,
        client: Client,
        check: Callable[[Workspace], None],
        *,
        read_only: bool,
    ) -> None:
        self._gateway, self._controller, self._clock = gateway, gateway.controller, gateway.controller.clock
        self._id, self._agent, self._client, self._check, self._read_only = (
            id,
            agent,
            client,
            check,
            read_only,
        )
        self._wanted = False
        self._refusal: str | None = None
        self._failures, self._reached = 0, False
        self._reads, self._user = Sealed(), ""
        self._status: Status | None = None
        self._status_came = anyio.Event()
        self._waiting: _WaitingPrompt | None = None

    async def run(self) -> None:
        """Until the client leaves. Raises if its workspace is deleted."""
        with suppress(Left):
            while True:
                hello, self._reached = await self._hello(), False
                await self._serving(hello, await self._record())
                await self._client.write([control(Again(self._reached))])

    async def _hello(self) -> Hello:
        while not (
            is_control(line := await self._client.read()) and isinstance(said := control_in(line), Hello)
        ):
            pass
        return said

    async def _record(self) -> Workspace:
        while True:
            with suppress(StoreError):
                self._check(workspace := await self._controller.workspaces.get(self._id))
                return workspace
            await self._clock.sleep(SECOND)

    def _holder_of(self, hello: Hello, workspace: Workspace) -> str:
        """The agent that has the client's sessions, which need not be the one that it has named."""
        attachments = workspace.attachments
        names = (
            [self._agent, *attachments]
            if hello.sessions and attachments.keys() - {self._agent, SURROUNDINGS}
            else []
        )
        saved = ((name, Saved.read(attachments[name].saved)) for name in names if name in attachments)
        return next((name for name, each in saved if any(map(each.has, hello.sessions))), self._agent)

    def _attachment(self, workspace: Workspace) -> Attachment:
        return workspace.attachments.get(self._agent) or Attachment()

    def _can_join(self, workspace: Workspace) -> bool:
        return (
            workspace.state.running
            and not workspace.missing
            and self._attachment(workspace).resident is not None
        )

    def _serving(self, hello: Hello, workspace: Workspace) -> Awaitable[None]:
        """A client may stay for days while its workspace sleeps, so for that it keeps no whole record."""
        self._agent = self._holder_of(hello, workspace)
        is_wanted = self._wanted and workspace.state.running
        if self._refusal or not (is_wanted or self._can_join(workspace)):
            return self._stand_in(hello, self._attachment(workspace))
        return self._try_to_relay(hello, workspace, start=is_wanted)

    async def _try_to_relay(self, hello: Hello, workspace: Workspace, *, start: bool) -> None:
        try:
            await self._relay(hello, workspace, start=start)
        except NotFound:
            raise
        except IdlenessError as error:
            await self._after_failure(error, workspace)

    async def _after_failure(self, error: IdlenessError, workspace: Workspace) -> None:
        """The work goes on without us, so keep trying. But a new prompt does not wait for ever."""
        self._failures += 1
        if self._failures == 2 or isinstance(error, Unusable):
            log.warning("cannot reach the resident of %s: %s", self._id, error, extra={"workspace": self._id})
        now, policy = self._clock.now(), self._controller.policy_of(workspace)
        self._failing_since: Instant = self._failing_since if self._failures > 1 else now
        if not isinstance(error, RuntimeFailure | StoreError) or isinstance(error, Unusable):
            self._refusal = str(error)
        elif now - self._failing_since >= policy.runtime_timeout:
            self._refusal, self._failures = (
                "the service cannot get into the workspace, and its log says why",
                0,
            )
        elif self._failures > 1:
            await self._clock.sleep(backoff(self._failures - 1, SECOND // 20, 2 * SECOND))

    # With no resident to hand

    async def _stand_in(self, hello: Hello, attachment: Attachment) -> None:
        refusal, self._refusal, self._wanted = self._refusal, None, False
        self._waiting = None if refusal else self._waiting
        stand_in = StandIn(attachment, hello, self._clock, refusal, read_only=self._read_only)
        stand_in.conversation.reads.borrow(self._reads.reads, stand_in.conversation.monitor.work)

        async def answer() -> bool:
            while not stand_in.is_needed:
                await self._client.write(stand_in.take_lines())
                if not is_control(line := await self._client.read()):
                    stand_in.heard(line)
                elif isinstance(control_in(line), Bye):
                    raise Left
            return True

        async def changed() -> bool:
            if refusal:
                await self._clock.sleep(SECOND)  # For the requests that it answers to come again.
            await self._until(lambda now: self._can_join(now) or self._differs(now, attachment))
            return False

        if await first_of(answer, changed):
            await self._client.write(stand_in.take_lines())
            if stand_in.prompt is not None and not (self._waiting and self._waiting.id == stand_in.prompt):
                await self._begin_timing(stand_in.prompt)
            await self._wake()

    async def _begin_timing(self, prompt: Id) -> None:
        since = self._clock.now()
        with suppress(StoreError):  # The wake will find that too.
            workspace = await self._controller.workspaces.get(self._id)
            depth = Depth.FROZEN if workspace.frozen else Depth.STOPPED
            self._waiting = None if workspace.state.running else _WaitingPrompt(prompt, since, depth)

    def _end_timing(self, said: Value | None) -> None:
        """If another prompt is the first to be delivered, ours was cancelled or refused."""
        waiting, self._waiting = self._waiting, None
        if waiting and said == Delivered(waiting.id):
            self._gateway.on_prompt_delivered(waiting.depth, max(0, self._clock.now() - waiting.since))

    def _differs(self, workspace: Workspace, before: Attachment) -> bool:
        now = self._attachment(workspace)
        return (now.saved, now.resident) != (before.saved, before.resident)

    async def _wake(self) -> None:
        self._wanted = True
        try:
            if run := await self._gateway.fleet.try_wake(self._id):
                raise wake_failed(run)
        except NotFound:
            raise
        except IdlenessError as error:
            cause = "the store is unavailable" if isinstance(error, StoreError) else error
            self._refusal = f"could not wake the agent: {cause}"

    async def _until(self, condition: Callable[[Workspace], bool]) -> Workspace:
        while True:
            written = self._controller.workspaces.next_write(self._id)
            if condition(workspace := await self._record()):
                return workspace
            with self._clock.move_on_after(_poll(workspace)):
                del workspace
                await written.wait()

    # With one

    async def _relay(self, hello: Hello, workspace: Workspace, *, start: bool) -> None:
        attachment = self._attachment(workspace)
        policy = self._controller.policy_of(workspace)
        if start:
            self._controller.attachments.check_room(workspace, self._agent)
        try:
            enter = partial(
                self._clock.within, policy.runtime_timeout, partial(self._enter, workspace, start)
            )
            entrance, execution = await (
                first_of(enter, partial(self._keep_awake, policy)) if start else enter()
            )
        except TimeoutError:
            raise RuntimeFailure("it did not answer within runtime_timeout") from None
        self._user = entrance.user
        if execution is None:
            await self._gateway.record(self._id, user=self._user, whole=True)
            return
        terms = await self._gateway.terms(workspace, entrance)
        place = entrance.command, entrance.folder, entrance.environment, attachment.saved, attachment.aliases
        others = {
            name: (each.saved, each.aliases)
            for name, each in workspace.attachments.items()
            if name not in (self._agent, SURROUNDINGS)
        }
        async with Line(execution) as line:
            await line.write(control(Join(hello, self._agent, self._read_only, terms, *place, others)))
            lines = await self._read(line)
            if not isinstance(status := control_in(lines[0]), Status):
                raise RuntimeFailure("its resident is sealed for a sleep")
            # From this write on, each gate asks the resident, and nobody takes what was saved for complete.
            if not (await self._gateway.record(self._id, status, user=self._user)).state.running:
                return
            self._wanted, self._failures, self._reached = False, 0, True
            self._reads, self._status = Sealed(), None
            await first_of(
                partial(self._to_client, line, lines[1:]),
                partial(self._to_resident, line),
                self._store_statuses,
                partial(self._follow_record, line, workspace, entrance),
            )

    async def _enter(self, workspace: Workspace, start: bool) -> tuple[Entrance, Execution | None]:
        entrance = await self._gateway.entrance(workspace)
        if entrance.refusal and self._attachment(workspace).resident is None:
            raise Unusable(entrance.refusal)
        return entrance, await entrance.connect(start)

    async def _keep_awake(self, policy: Policy) -> NoReturn:
        """A request that waits for the kit or the resident is work, though neither can say so yet."""
        while True:
            await self._clock.sleep(visit_lasts(policy))
            with suppress(StoreError):
                await self._controller.workspaces.visit(self._id, self._check)

    async def _read(self, line: Line) -> list[bytes]:
        with self._clock.move_on_after(3 * BEAT):
            return await line.read()
        raise RuntimeFailure("its resident has gone silent")

    async def _to_client(self, line: Line, lines: list[bytes]) -> None:
        while True:
            passing: list[bytes] = []
            for each in lines:
                said: Value | None = control_in(each) if each.startswith((b"!Status ", b"!Sealed ")) else None
                if isinstance(said, Sealed):
                    self._reads = said
                    return await self._client.write(passing)
                if isinstance(said, Status):
                    self._status = said
                    self._status_came.set()
                    if said.is_vital:
                        with self._clock.move_on_after(2 * SECOND), suppress(StoreError):
                            await self._gateway.record(self._id, said, user=self._user)
                elif not is_control(each) or each.startswith(b"!Welcome "):
                    passing.append(each)
                elif each.startswith(b"!Delivered "):
                    self._end_timing(control_in(each))
            await self._client.write(passing)
            lines = await self._read(line)

    async def _to_resident(self, line: Line) -> NoReturn:
        while True:
            said = await self._client.read()
            # A client may say nothing else to a resident: the rest is the service's to say.
            if not is_control(said):
                await line.write(said)
            elif isinstance(bye := control_in(said), Bye):
                await line.write(control(bye))
                raise Left

    async def _store_statuses(self) -> NoReturn:
        """Behind the frames, so that a store which is slow or down holds up no turn."""
        beat_at = self._clock.now()
        while True:
            await self._status_came.wait()
            self._status_came = anyio.Event()
            with suppress(StoreError):
                await self._gateway.record(self._id, *filter(None, [self._status]), user=self._user)
            if self._clock.now() - beat_at >= BEAT - SECOND:
                beat_at = self._clock.now()
                await self._client.write([control(Beat())])
            await self._clock.sleep(SECOND // 4)

    async def _follow_record(self, line: Line, workspace: Workspace, entrance: Entrance) -> None:
        """Pass on each change of its terms, until it is asleep. A paused container closes no connection."""
        told = replace(await self._gateway.terms(workspace, entrance), token=None)
        while workspace.state is not State.ASLEEP:
            version = workspace.version
            workspace = await self._until(lambda now, version=version: now.version != version)  # type: ignore[misc]
            with suppress(StoreError):
                if (terms := replace(await self._gateway.terms(workspace, entrance), token=None)) != told:
                    await line.write(control(told := terms))


def _poll(workspace: Workspace) -> Duration:
    if workspace.state in (State.STOPPING, State.WAKING):
        return SECOND // 4
    return _POLL_FROZEN if workspace.frozen else _POLL
