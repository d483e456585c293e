"""A proxy in the service, whose controller decides.

Its evidence is written behind, so no prompt waits for the store. That is safe because each gate has it
flushed, and because a stop or a freeze asks this decider first, on whichever replica it runs.
"""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

from idleness import (
    Busy,
    ClaimLost,
    IdlenessError,
    NotFound,
    Report,
    SleepMode,
    StoreError,
    Verdict,
    Workspace,
)
from idleness.controller.attachments import ATTACHMENT_LASTS
from idleness.decisions.depth import to_keep
from idleness.decisions.losing import at_risk
from idleness.durations import SECOND
from idleness.records.attachments import Attachment
from idleness.records.runtime_facts import Ability
from idleness.values import digest
from idleness_adapters.fleet.local import LocalFleet, wake_failed
from idleness_adapters.proxy.ports import AgentFailure, Control, Decider
from idleness_adapters.proxy.states import AgentState
from idleness_adapters.proxy.status import AgentStatus

log = logging.getLogger("idleness")

_BETWEEN_WRITES = SECOND // 4
_AFTER_A_FRAME = SECOND // 50
"""A quick answer crosses before we write."""
_AFTER_A_FAILURE = 2 * SECOND
_PATIENCE = 2 * SECOND
"""The longest that the end of an agent waits for the store."""


class StoredAliases:
    """They are kept in the attachment's record, where every replica finds them."""

    def __init__(self, attachment: Attachment) -> None:
        self.names = dict(attachment.aliases)

    def save(self, agent: str, client_id: str, agent_id: str) -> None:
        self.names.pop(digest(client_id), None)
        if agent_id != client_id and len(agent_id) <= 256 and agent_id.isprintable():
            self.names[digest(client_id)] = agent_id

    def recall(self, agent: str, client_id: str) -> str | None:
        return self.names.get(digest(client_id))


class HostedDecider(Decider):
    """`lost` is called if the attachment is no longer ours, and `noticed` whenever the proxy may have
    changed.
    """

    def __init__(
        self,
        proxy: Control,
        fleet: LocalFleet,
        place: tuple[str, str],
        token: int,
        aliases: StoredAliases,
        *,
        lost: Callable[[IdlenessError], None],
        noticed: Callable[[], None],
    ) -> None:
        self._proxy, self._monitor, self._fleet, self._aliases = proxy, proxy.monitor, fleet, aliases
        self._controller, self._clock = fleet.controller, fleet.controller.clock
        (self._id, self._agent), self._token = place, token
        self._lost, self._noticed = lost, noticed
        self.connected, self.keeps = True, False
        self._writing, self._stale = anyio.Lock(fast_acquire=True), anyio.Event()
        self._written: object = None
        self._sequence = self._written_at = 0

    @property
    def _running(self) -> bool:
        return self._proxy.state not in (AgentState.ASLEEP, AgentState.FROZEN, AgentState.CLOSED)

    async def sleep_session(self, close: Callable[[], Awaitable[Verdict | None]]) -> None:
        with suppress(IdlenessError):
            await self._controller.admin.sleep_session(self._id, close)

    async def before_launch(self) -> None:
        try:
            if run := await self._fleet.try_wake(self._id):
                raise wake_failed(run)
            await self.flush(always=True)  # From here a stop must ask us.
        except IdlenessError as error:
            raise AgentFailure(
                "the store is unavailable" if isinstance(error, StoreError) else str(error)
            ) from error

    async def agent_lost(self, last: AgentStatus) -> bool:
        with self._clock.move_on_after(_PATIENCE), suppress(IdlenessError):
            return not (await self._controller.workspaces.get(self._id)).state.running
        return False

    def changed(self) -> None:
        self._stale.set()

    async def run(self) -> None:
        try:
            await self._write_behind()
        finally:
            with (
                anyio.CancelScope(shield=True),
                self._clock.move_on_after(_PATIENCE),
                suppress(IdlenessError),
            ):
                await self.flush()
                await self._controller.attachments.release(self._id, self._agent, self._token)

    async def before_gate(self) -> None:
        self._proxy.thawed()  # Only a workspace that runs comes to a gate.
        await self.flush()

    async def stop_agent(self, *, force: bool) -> None:
        """The workspace is about to be stopped, or frozen."""
        work, workspace = self._monitor.work, await self.flush(always=True)
        if workspace and workspace.frozen:
            await self._proxy.freeze_unless_busy(work)
            await self.flush()
            return None
        if force:
            return await self._proxy.stop_now()
        if workspace and workspace.wake_owed:
            raise Busy
        return await self._proxy.stop_unless_busy(work)

    async def flush(self, *, always: bool = False) -> Workspace | None:
        """Return the record if it was written."""
        async with self._writing:
            monitor, now = self._monitor, self._clock.now()
            running, frozen = self._running, self._proxy.state is AgentState.FROZEN
            merged = self._proxy.status().as_one(monitor.policy)
            state = (
                monitor.changes,
                running,
                frozen,
                merged.losses,
                self.connected,
                tuple(self._aliases.names.items()),
            )
            if state == self._written and not always:
                return None
            self._sequence += 1
            report = Report.of(merged, epoch=self._token, sequence=self._sequence, now=now)
            try:
                workspace = await self._controller.attachments.record(
                    self._id,
                    self._agent,
                    self._token,
                    report if monitor.work else None,  # A connection alone is no work, and wakes nothing.
                    running=running,
                    frozen=frozen,
                    connected=self.connected,
                    aliases=self._aliases.names,
                )
            except (ClaimLost, NotFound) as error:
                self._lost(error)
                raise
            self._written, self._written_at = state, now
            monitor.policy = self._controller.policy.overridden(workspace.registration.policy)
            at_stake = to_keep(at_risk([merged], now, monitor.policy), monitor.policy)
            freezes = monitor.policy.sleep_mode is SleepMode.FREEZE and workspace.can(Ability.FREEZE)
            self.keeps = freezes or bool(at_stake)
            return workspace

    async def _write_behind(self) -> None:
        failing = False
        while True:
            self._stale, every = anyio.Event(), min(ATTACHMENT_LASTS // 3, self._monitor.policy.renew_every)
            running = self._running
            try:
                await self.flush(always=running and self._clock.now() - self._written_at >= every)
                failing = False
            except IdlenessError as error:
                if isinstance(error, StoreError) and not failing:
                    log.warning(
                        "cannot record the agent of %s: %s", self._id, error, extra={"workspace": self._id}
                    )
                failing = True
            self._noticed()
            await self._clock.sleep(_AFTER_A_FAILURE if failing else _BETWEEN_WRITES)
            if running and not failing:
                with self._clock.move_on_after(self._written_at + every - self._clock.now()):
                    await self._stale.wait()
            elif not failing:
                await self._stale.wait()
            await self._clock.sleep(_AFTER_A_FRAME)
