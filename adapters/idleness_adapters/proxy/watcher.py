"""What a proxy does on the beat, beside watching its agent's work."""

from collections.abc import Callable
from functools import partial

from idleness import SleepMode
from idleness.durations import SECOND, Instant
from idleness_adapters.acp.frames import encode
from idleness_adapters.acp.methods import is_question
from idleness_adapters.proxy.agent import Agent
from idleness_adapters.proxy.supervisor import ProxyContext
from idleness_adapters.proxy.work_watcher import Watched, WorkWatcher

_REPLAY_ENDS = SECOND // 2
"""Some agents go on replaying a session after they have said that it is open."""


class AgentWatcher:
    def __init__(self, context: ProxyContext, changed: Callable[[], None]) -> None:
        self._client, self._clock, self._changed = context.client, context.clock, changed
        self._conversation, self._monitor = context.conversation, context.conversation.monitor
        self.work = WorkWatcher(
            self._clock, self._monitor, self._conversation.note, changed, context.go_between
        )

    async def attend(self, agent: Agent) -> None:
        """For as long as the agent runs."""
        await self.work.attend(self._watched(agent), partial(self._on_the_beat, agent))

    async def look(self, agent: Agent) -> None:
        self._follow_timers(self.work.notice_suspend())
        await self.work.look(self._watched(agent))

    def _watched(self, agent: Agent) -> Watched:
        observer = self._monitor.observer
        return Watched(
            agent.link.processes,
            agent.jobs,
            agent.gone,
            observer.calls,
            lambda: observer.dialect.own_programs,
        )

    @property
    def _accepts_all_losses(self) -> bool:
        return self._monitor.policy.sleep_mode is SleepMode.STOP

    def _on_the_beat(self, agent: Agent, now: Instant) -> None:
        if self._accepts_all_losses:
            self._withdraw_questions(agent, now)
        self._follow_timers(now)
        self._show_notices(now)

    def _follow_timers(self, now: Instant) -> None:
        if not self._accepts_all_losses and self._monitor.advance(now):
            self._changed()

    def _show_notices(self, now: Instant) -> None:
        conversation = self._conversation
        for id in [id for id, at in conversation.just_opened.items() if now - at >= _REPLAY_ENDS]:
            del conversation.just_opened[id]
            if (session := conversation.sessions.get(id)) and (told := conversation.take_notices(session)):
                self._client.send([*map(encode, told)])
                self._changed()

    def _withdraw_questions(self, agent: Agent, now: Instant) -> None:
        """Nobody is going to answer one whose lease is spent."""
        for id, request in list(self._conversation.requests.by_agent.items()):
            lease = self._monitor.lease_on("agent", id) if is_question(request.method) else None
            policy = self._monitor.policy
            if lease and lease.is_spent(now + self.work.beat, policy) and not policy.observe:
                for_client, for_agent = self._conversation.withdraw_question(id, now)
                self._client.send([encode(for_client)])
                agent.send(encode(for_agent))
                self._changed()
