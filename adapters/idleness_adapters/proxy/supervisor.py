"""Starting and ending the agent, one change at a time."""

import logging
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass

import anyio

from idleness import Clock
from idleness.durations import Duration, format_duration
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.conversation.sessions import SessionState, Stage
from idleness_adapters.acp.frames import encode
from idleness_adapters.proxy.agent import Agent, Declined
from idleness_adapters.proxy.ports import AgentFailure, Decider, Exit, Launcher, Link
from idleness_adapters.proxy.restoring import Restorer
from idleness_adapters.proxy.states import TRANSITIONS, AgentState, AgentStep
from idleness_adapters.proxy.status import AgentStatus
from idleness_adapters.proxy.telling import LossTeller

log = logging.getLogger("idleness")

SLEPT = "the agent was put to sleep"


@dataclass(frozen=True, slots=True)
class ProxyContext:
    """What the parts of one proxy share."""

    name: str
    client: Link
    launcher: Launcher
    conversation: Conversation
    clock: Clock
    wake_timeout: Duration
    passes_noise: bool = True
    """Whether the client can be sent what is not JSON-RPC, as it can on stdio."""
    go_between: str | None = None
    """The agent's program, if that only leads to it, as `ssh` does."""


@dataclass(frozen=True, slots=True)
class WakeRequest:
    """What a wake is for."""

    why: str
    sessions: Sequence[SessionState] = ()
    strict: bool = True
    """If not, what the agent declines is left for its next use."""
    replaces: str | None = None
    """The subject of a login or provider that need not be restored."""


class Supervisor:
    def __init__(
        self,
        context: ProxyContext,
        decider: Decider,
        status: Callable[[], AgentStatus],
        changed: Callable[[], None],
    ) -> None:
        self._context, self._conversation, self._clock = context, context.conversation, context.clock
        self._decider, self._status, self._changed = decider, status, changed
        self.teller = LossTeller(context.conversation, context.clock)
        self.state = AgentState.ASLEEP
        self.farewell = "the proxy is exiting"
        """The answer to whatever is open at the end."""
        self._agent: Agent | None = None
        self._restorer: Restorer | None = None
        self._started = False
        self.changing = anyio.Lock()
        self._launched, self._stepped = anyio.Event(), anyio.Event()
        self._waking = anyio.CancelScope()

    @property
    def agent(self) -> Agent | None:
        """The one that is being listened to, even if it is still starting up."""
        return None if self._agent is None or self._agent.hung_up.is_set() else self._agent

    async def start(self) -> None:
        """The first agent, which the client greets by itself."""
        self._step(AgentStep.LAUNCH)
        self._started = True
        await self._launch()

    async def wake(self, need: WakeRequest) -> None:
        """Have an agent that is ready for `need`, or raise `AgentFailure`."""
        async with self.changing:
            began, fresh, limit = (
                self._clock.now(),
                self.state is not AgentState.AWAKE,
                self._context.wake_timeout,
            )
            try:
                with self._clock.move_on_after(limit) as self._waking:
                    await self._wake(need)
                if self._waking.cancelled_caught:
                    late = f"the agent did not answer within {format_duration(limit)}"
                    raise AgentFailure(self.farewell if self.state is AgentState.CLOSED else late)
            except AgentFailure as failure:
                if not (
                    self.state is AgentState.FROZEN or (self.state is AgentState.AWAKE and self._in_use())
                ):
                    self._hang_up(f"the wake failed: {failure}")
                    await self._clean_up()
                raise
            if fresh:
                took = format_duration(self._clock.now() - began)
                log.info("%s is awake after %s: %s", self._context.name, took, need.why)

    async def stop(self, event: str, detail: str) -> None:
        """It stops listening at once, so nothing can cross between the caller's last check and the stop."""
        self.begin_stop(event, detail)
        await self.finish_stop()

    def begin_stop(self, event: str, detail: str) -> None:
        self.teller.agent_ends(event)
        self._hang_up(f"{event}; {detail}")

    async def finish_stop(self) -> None:
        async with self.changing:
            await self._clean_up()

    async def freeze(self, *, despite_locks: bool) -> bool:
        """As with a stop, the client's frames stop crossing at once. False if a file lock calls it off."""
        if self._step(AgentStep.FREEZE):
            self._changed()
            async with self.changing:
                if self.state is AgentState.FROZEN and self._agent and (freezer := self._agent.link.freezer):
                    await freezer.freeze()
                    if await freezer.locks_in_the_way(self._agent.jobs.roles.own) and not despite_locks:
                        self.thaw()
                        return False
        return True

    def thaw(self) -> None:
        if self._step(AgentStep.THAW):
            self._conversation.monitor.renew(self._clock.now())
            self._changed()

    async def until(self, condition: Callable[[AgentState], bool]) -> None:
        while not condition(self.state):
            await self._stepped.wait()

    async def settled(self) -> None:
        async with self.changing:
            pass

    async def watch(self, attend: Callable[[Agent], Coroutine[object, object, None]]) -> Exit:
        """Run `attend` beside each agent, and answer the client whenever one goes by itself.

        Return only if the one that `start` began has gone without ever speaking ACP.
        """
        while True:
            await self._launched.wait()
            self._launched, agent = anyio.Event(), self._agent
            if agent is None:
                continue
            async with anyio.create_task_group() as group:
                group.start_soon(attend, agent)
                await agent.gone.wait()
                was_awake = self.state in (AgentState.AWAKE, AgentState.FROZEN)
                if agent is self.agent:
                    self._step(AgentStep.HANG_UP)  # From here the client's frames wait for its successor.
                group.cancel_scope.cancel()
            if agent.hung_up.is_set() or self.state is AgentState.CLOSED:
                continue
            ended = await self._lost(agent, was_awake)
            if self._conversation.setup.greeting is None and self._started:
                return ended
            async with self.changing:
                await self._clean_up()

    def begin_closing(self) -> None:
        self._step(AgentStep.CLOSE)
        self._waking.cancel()

    async def close(self) -> None:
        self.begin_closing()
        self._hang_up(self.farewell)
        async with self.changing:
            self._hang_up(self.farewell)  # A launch may have been under way.
            await self._clean_up()

    async def _wake(self, need: WakeRequest) -> None:
        if self.state is AgentState.FROZEN:
            await self._decider.before_launch()
            self.thaw()
        if self.state is not AgentState.AWAKE:
            await self._clean_up()
            if not self._step(AgentStep.LAUNCH):
                raise AgentFailure(self.farewell)
            await self._decider.before_launch()
            await self._launch()
        assert self._restorer is not None
        try:
            await self._restorer.set_up(but=need.replaces)
        except Declined:
            if need.strict:
                raise
            return
        for session in need.sessions:
            try:
                if not session.ready:
                    await self._restorer.reopen(session)
            except Declined:
                if need.strict:
                    raise

    async def _launch(self) -> None:
        client, link = self._context.client, await self._context.launcher.launch()
        self._agent = agent = Agent(
            link,
            client,
            self._conversation,
            self._clock,
            self._changed,
            self._context.passes_noise and self._conversation.setup.greeting is None,
        )
        self._restorer = Restorer(agent, client, self._conversation, self._clock)
        self.teller.jobs = agent.jobs
        self._launched.set()
        self._changed()
        await self._restorer.greet()
        agent.passes_noise = self._context.passes_noise
        if not self._step(AgentStep.GREETED):
            raise AgentFailure("the agent exited")

    async def _lost(self, agent: Agent, was_awake: bool) -> Exit:
        ended = await agent.link.exit()
        agent.link.catch_up()
        slept = was_awake and await self._decider.agent_lost(self._status())
        if agent is self.agent:
            self._hang_up(SLEPT if slept else ended.cause)
            if was_awake and not slept:
                log.warning("%s: %s", self._context.name, ended.cause)
        return ended

    def _hang_up(self, cause: str) -> None:
        self._step(AgentStep.HANG_UP)
        if agent := self.agent:
            self.teller.agent_ends(cause)
            agent.hang_up(cause)
            self._context.client.send(
                [*map(encode, self._conversation.agent_ended(cause, self._clock.now()))]
            )
            self._changed()

    async def _clean_up(self) -> None:
        """End all that is left of an agent that we no longer talk to."""
        if self._agent and self.state in (AgentState.STOPPING, AgentState.CLOSED):
            await self._agent.hung_up.wait()
            with anyio.CancelScope(shield=True):
                await self._agent.link.stop()
            self._agent = self._restorer = None
        if self._step(AgentStep.GONE):
            self._changed()

    def _step(self, step: AgentStep) -> bool:
        if step not in TRANSITIONS[self.state]:
            return False
        if self.state is AgentState.FROZEN and self._agent and self._agent.link.freezer:
            self._agent.link.freezer.thaw()  # Every way out leaves nothing frozen.
        self.state = TRANSITIONS[self.state][step]
        self._stepped.set()
        self._stepped = anyio.Event()
        return True

    def _in_use(self) -> bool:
        sessions = self._conversation.sessions.values()
        return bool(self._conversation.requests.by_client) or any(
            each.stage is Stage.OPEN for each in sessions
        )
