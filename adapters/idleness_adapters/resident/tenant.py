"""One agent of a workspace's resident: its proxy, its clients, and its status."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import count

import anyio

from idleness import Clock, Policy, Report, Verdict
from idleness.durations import MINUTE, SECOND
from idleness.values import replace
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.conversation.sessions import SessionState
from idleness_adapters.acp.jsonrpc import Id
from idleness_adapters.acp.monitor import Monitor
from idleness_adapters.proxy.ports import Decider, Launcher
from idleness_adapters.proxy.proxy import Proxy
from idleness_adapters.proxy.states import AgentState
from idleness_adapters.proxy.status import AgentStatus
from idleness_adapters.proxy.supervisor import ProxyContext
from idleness_adapters.publisher import Publisher
from idleness_adapters.resident.hub import Hub
from idleness_adapters.resident.joining import chosen_in
from idleness_adapters.resident.protocol import Join, Sealed, Status, Terms, control, numbered
from idleness_adapters.resident.saved import Aliases, Saved, SavedSeal

BEAT = 15 * SECOND
"""Each connection gets a status at least this often."""
_TO_START = 2 * MINUTE
_MOST_READS = 2**16


class Tenant(Decider):
    """It is its proxy's decider, but leaves every decision to the service."""

    def __init__(
        self, join: Join, launcher: Launcher, clock: Clock, epoch: int, home: Callable[[str], str | None]
    ) -> None:
        self.name, self._clock, self._epoch = join.agent, clock, epoch
        self._aliases, saved = Aliases(join.aliases), Saved.read(join.saved)
        self._notices: dict[str, Sequence[str]] = {each.id: each.notices for each in saved.sessions}
        self.conversation = Conversation(Monitor(Policy()), self._aliases, saved_notices=self)
        saved.restore(self.conversation)
        self.hub = Hub(self.conversation, clock, saved, home)
        self._publisher = Publisher(
            clock, self.status, self._publish, lambda _: None, between=SECOND // 2, heartbeat=BEAT
        )
        context = ProxyContext(self.name, self.hub, launcher, self.conversation, clock, _TO_START, False)
        self.proxy = Proxy(context, lambda _: self)
        self._sequence, self._crashes, self._closes = count(1), 0, 0
        self._may_close = False
        self._seal: SavedSeal | None = None
        self._vital: dict[str, object] = {}
        self.hub.before_answer = self._write_ahead

    def follow(self, terms: Terms) -> None:
        monitor = self.conversation.monitor
        monitor.policy, self._may_close = terms.known_policy, terms.may_close_sessions
        self._publisher.heartbeat = min(BEAT, monitor.policy.renew_every)

    def status(self) -> Status:
        self.proxy.save_notices()  # Or a crash could have a receipt for work of which nobody is told.
        policy, status = self.conversation.monitor.policy, self.proxy.status()
        report = Report.of(
            status.as_one(policy), epoch=self._epoch, sequence=next(self._sequence), now=self._clock.now()
        )
        saved = Saved.of(self.conversation, self.hub.crashes, self._notices, self._seal).to_store()
        running, clients = status.state is not AgentState.ASLEEP, len(self.hub.seats.present)
        return Status(
            self.name, report, saved, self._aliases.names, running, clients, self._crashes, self._closes
        )

    def _write_ahead(self, session: SessionState) -> None:
        """No client hears of a session, its first turn or a lower mode before a crash would keep it."""
        vital = self.conversation.stored_id(session), session.history, chosen_in(session)
        if self._vital.get(session.id) != vital:
            self._vital[session.id] = vital
            status = control(replace(self.status(), is_vital=True))
            for outlet in self.hub.seats.outlets:
                outlet.send([status])

    def close_doors(self) -> None:
        """From here on no frame is delivered. What has been said to each client is sent first."""
        hub, reads = self.hub, self.conversation.reads.to_lend(self.conversation.monitor.work, _MOST_READS)
        hub.refuse_held("the workspace was put to sleep by force")
        hub.deliver()
        for seat in hub.seats.present:
            hub.replays.confirm(seat, seat.cursor)
            if outlet := seat.outlet:
                # Its tether must know that the frames which were only for others are none that it lacks.
                outlet.send([numbered(b"", seat.cursor, seat.received), control(Sealed(reads))])
                outlet.close()

    async def seal(self) -> None:
        await self.proxy.finish_stop()
        received = {name: each.received for name, each in self.hub.seats.by_name.items()}
        self._seal = SavedSeal(self.hub.log.to_save(), received, bool(self.hub.agent_requests))

    def unseal(self) -> None:
        self._seal = None

    # As the keeper of its conversation's notices

    def save(self, agent: str, session: str, sentences: Sequence[str]) -> None:
        self._notices[session] = sentences
        self.changed()

    def take(self, agent: str, session: str) -> list[str]:
        return []

    # As its proxy's decider

    async def before_launch(self) -> None:
        """The gateway has woken the workspace already."""

    def prompted(self, id: Id) -> None:
        self.hub.prompted(id)

    async def sleep_session(self, close: Callable[[], Awaitable[Verdict | None]]) -> None:
        if self._may_close and self._seal is None and await close():
            self._closes += 1

    async def agent_lost(self, last: AgentStatus) -> bool:
        await self._publisher.flush()  # So that the store knows what was running.
        self._crashes += 1
        return False

    def changed(self) -> None:
        self._publisher.changed()

    async def run(self) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(self._publisher.run)
            while True:
                await self._clock.sleep(SECOND)
                self.hub.tidy()

    async def _publish(self, status: Status) -> None:
        for outlet in self.hub.seats.outlets:
            if not outlet.full:
                outlet.send([control(status)])
