"""A proxy, from its start to its end."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import anyio

from idleness import Busy, Cause, Evidence, Reason, classify_session_idleness
from idleness.decisions.depth import to_keep
from idleness.durations import SECOND, Instant, format_duration
from idleness.evidence.jobs import Jobs
from idleness.losses import Loss
from idleness_adapters.acp.jsonrpc import Json
from idleness_adapters.acp.observer import is_work
from idleness_adapters.proxy.agent import Agent
from idleness_adapters.proxy.dispatcher import Dispatcher
from idleness_adapters.proxy.ended_work import state_of
from idleness_adapters.proxy.idle_sessions import IdleSessionCloser
from idleness_adapters.proxy.ports import Control, Decider
from idleness_adapters.proxy.states import AgentState
from idleness_adapters.proxy.status import AgentStatus
from idleness_adapters.proxy.supervisor import SLEPT, ProxyContext, Supervisor, WakeRequest
from idleness_adapters.proxy.thawing import LockPatience, ThawTriggers
from idleness_adapters.proxy.watcher import AgentWatcher
from idleness_adapters.racing import first_of
from idleness_adapters.text import sentences

log = logging.getLogger("idleness")

_TO_FINISH = 3 * SECOND
"""For the open requests of a client that has closed our input."""
_TO_ANSWER = 30 * SECOND
"""A request that is not work still gets this long for its answer."""


class Proxy(Control):
    def __init__(self, context: ProxyContext, make_decider: Callable[[Control], Decider]) -> None:
        self.name, self.monitor = context.name, context.conversation.monitor
        self._context, self._conversation = context, context.conversation
        self._client, self._clock = context.client, context.clock
        self._decider = make_decider(self)
        self._supervisor = Supervisor(context, self._decider, self.status, self._changed)
        self._teller = self._supervisor.teller
        self._dispatcher = Dispatcher(context, self._supervisor, self._decider, self._changed)
        self._watcher = AgentWatcher(context, self._changed)
        self._thaw_triggers = ThawTriggers(context, self._supervisor)
        self._session_closer = IdleSessionCloser(
            context, self._supervisor, self._decider, lambda: self._dispatcher.inbox.empty
        )
        self._held_up_since: Instant | None = None
        self._lock_patience = LockPatience(self.monitor.policy)
        self._has_warned = self._has_told = self._has_taken_leave = False
        self._client.listen(self._dispatcher)

    @property
    def jobs(self) -> Jobs | None:
        """Of the agent that runs now."""
        return self._supervisor.agent.jobs if self._supervisor.agent else None

    async def start_agent(self) -> None:
        """Without this, the client's first request starts it. Raises `AgentFailure`."""
        await self._supervisor.start()

    async def run(self) -> int | None:
        """Until the client leaves, or this is cancelled. Either way nothing of the agent is left.

        Return the agent's exit code if its exit is how this ended.
        """
        async with anyio.create_task_group() as group:
            keeping = anyio.CancelScope(shield=True)
            group.start_soon(self._keep, keeping)
            try:
                code = await self._converse()
            finally:
                with anyio.CancelScope(shield=True):
                    await self._close()
                keeping.cancel()
        return code

    @property
    def state(self) -> AgentState:
        return self._supervisor.state

    def status(self) -> AgentStatus:
        monitor, watcher = self.monitor, self._watcher.work
        sessions = monitor.in_brief_with(self._losses())
        name = self._conversation.setup.agent_name
        return AgentStatus(self.state, sessions, monitor.work, name, watcher.detached, watcher.suspended_for)

    async def look(self) -> None:
        if agent := self._supervisor.agent:
            await self._watcher.look(agent)

    def sessions_to_save(self) -> Json:
        return self._conversation.to_save()

    def save_notices(self) -> None:
        """Those that a kill at this moment would leave to be told."""
        self._teller.save_now()

    def tell(self, sentence: str) -> None:
        for session in self._conversation.sessions.values():
            session.tell(sentence)

    async def stop_unless_busy(self, work: int) -> None:
        """There is no await between its checks and the moment when frames stop crossing."""
        if self.is_busy(work) or (self._supervisor.agent and self._conversation.cannot_reopen):
            raise Busy
        await self._supervisor.stop(SLEPT, self._why_unanswered())

    async def freeze_unless_busy(self, work: int) -> None:
        if self.is_busy(work):
            raise Busy
        self._thaw_triggers.begin()
        for_life = self._lock_patience.has_run_out(work, self._clock.now())
        if not await self._supervisor.freeze(despite_locks=for_life):
            self._dispatcher.send_held()
            raise Busy(cause=Cause.FILE_LOCKED)
        self._lock_patience.frozen()
        self._teller.frozen()

    def thawed(self) -> None:
        self._supervisor.thaw()

    def begin_stop(self) -> None:
        """Whatever it is doing. From here on nothing crosses."""
        self._dispatcher.refuse_all(SLEPT)
        self._supervisor.begin_stop(SLEPT, self._why_unanswered())

    async def finish_stop(self) -> None:
        """Wait until nothing is left of an agent that is being stopped, and its losses are saved."""
        await self._supervisor.finish_stop()
        await self._teller.publisher.flush()

    async def wake(self) -> None:
        sessions = [] if self._supervisor.agent else list(self._conversation.sessions.values())
        await self._supervisor.wake(WakeRequest("it was asked to wake", sessions, strict=False))
        self._dispatcher.send_held()

    async def settled(self) -> None:
        await self._supervisor.settled()

    def _losses(self) -> tuple[Loss, ...]:
        """What a stop would lose, other than the work that the ledgers show."""
        agent, conversation = self._supervisor.agent, self._conversation
        if agent is None:
            return ()
        found = {
            loss
            for each in conversation.sessions.values()
            for loss in state_of(conversation, agent.jobs, each)
        }
        if conversation.cannot_reopen:
            found.add(Loss.CONVERSATION)
        if self._is_out_of_reach:
            found.add(Loss.UNSEEN)
        return tuple(each for each in Loss if each in found)

    @property
    def _is_out_of_reach(self) -> bool:
        return self._watcher.work.go_between is not None and self._decider.ends_only_the_agent

    def _warn_of_go_between(self) -> None:
        """In the log at once, and in the first turn, since editors hide the log."""
        sentence = sentences.out_of_reach(self._watcher.work.go_between or "")
        if not self._has_warned:
            log.warning("%s", sentence)
        self._has_warned = True
        if self._conversation.sessions:
            self.tell(sentence)
            self._has_told = True

    async def _keep(self, scope: anyio.CancelScope) -> None:
        with scope:
            await self._decider.run()

    async def _converse(self) -> int | None:
        code = None

        async def until_nothing_is_left_to_wake() -> None:
            nonlocal code
            code = (await self._supervisor.watch(self._attend)).code
            code = 1 if code is None else code
            group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            group.start_soon(until_nothing_is_left_to_wake)
            group.start_soon(self._dispatcher.deliver)
            group.start_soon(self._teller.publisher.run)
            self._changed()
            await self._dispatcher.client_gone.wait()
            code = await self._finish()
            group.cancel_scope.cancel()
        return code

    async def _attend(self, agent: Agent) -> None:
        frozen = partial(self._supervisor.until, lambda state: state is AgentState.FROZEN)
        while True:
            await first_of(
                frozen, partial(self._watcher.attend, agent), partial(self._session_closer.attend, agent)
            )
            await self._thaw_triggers.keep(agent)
            self._dispatcher.send_held()

    async def _finish(self) -> int | None:
        """Deliver what the client sent before it left, and then its end of file."""
        client, asked = self._client, self._conversation.requests
        client.catch_up()
        with self._clock.move_on_after(_TO_FINISH):
            await self._until(lambda: client.broken or (self._dispatcher.inbox.empty and not asked.by_client))
        await self._take_leave("the editor left")
        if (agent := self._supervisor.agent) is None:
            return None
        self._supervisor.begin_closing()
        with self._clock.move_on_after(_TO_FINISH):
            await agent.link.flush()
            await agent.link.end_input()
        ended = await agent.link.exit()
        agent.link.catch_up()
        return ended.code

    async def _take_leave(self, event: str) -> None:
        """Record what is about to end, while it is still there to be seen."""
        if self._has_taken_leave:
            return
        self._has_taken_leave = True
        with anyio.CancelScope(shield=True):
            await self.look()
            self._teller.agent_ends(event, unanswered=True)
            with suppress(OSError):
                await self._teller.publisher.flush()
            await self._decider.before_end()

    async def _close(self) -> None:
        await self._take_leave("the agent was shut down")
        self._supervisor.begin_closing()
        self._dispatcher.refuse_all(self._supervisor.farewell)
        await self._supervisor.close()
        await self._client.flush()
        self._client.close()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._clock.sleep(SECOND // 100)

    def _changed(self) -> None:
        """Apply back-pressure: read from a side only while the other keeps up."""
        client, agent = self._client, self._supervisor.agent
        backed_up = self._dispatcher.inbox.full or (agent is not None and agent.link.full)
        client.flow(not backed_up and self._supervisor.state is not AgentState.CLOSED)
        if agent:
            agent.link.flow(not client.full)
        self._held_up_since = (self._held_up_since or self._clock.now()) if client.full else None
        if self._supervisor.state is AgentState.FROZEN:
            self._thaw_triggers.changed()
        if self._is_out_of_reach and not self._has_told and to_keep([Loss.UNSEEN], self.monitor.policy):
            self._warn_of_go_between()
        self._teller.publisher.changed()
        self._decider.changed()

    def is_busy(self, work: int) -> bool:
        """Since `work`, or in a way that the classifier cannot see. A forced sleep respects this too."""
        if agent := self._supervisor.agent:
            self._client.catch_up()
            agent.link.catch_up()
        now, conversation = self._clock.now(), self._conversation
        reads = (each.since for each in conversation.requests.by_client.values() if not is_work(each.method))
        # While the client is not reading, the agent's work waits unseen in its pipe.
        unseen = self._held_up_since is not None and now - self._held_up_since < self.monitor.policy.max_work
        return (
            self.monitor.work != work
            or not self._dispatcher.inbox.empty
            or self.state is AgentState.WAKING
            or (
                self.state is AgentState.AWAKE
                and conversation.setup.greeting is None
                and not conversation.was_refused
            )
            or unseen
            or any(now - since < _TO_ANSWER for since in reads)
        )

    def _why_unanswered(self) -> str:
        now, policy = self._clock.now(), self.monitor.policy
        verdicts = (
            classify_session_idleness(Evidence(each), now, policy) for each in self.monitor.sessions.values()
        )
        if any(verdict.reason is Reason.TURN_STALE for verdict in verdicts):
            return f"its turn went stale: no work for {format_duration(policy.stale_turn)}"
        return "it had not answered"
