"""Closing the sessions that are idle, while another keeps their agent awake. The next use reopens each."""

import logging
from collections.abc import Callable, Iterable
from functools import partial

from idleness import Evidence, Verdict
from idleness.decisions.closing import closable
from idleness.durations import MINUTE, SECOND
from idleness.evidence.roles import Purpose
from idleness.losses import Loss
from idleness.values import replace
from idleness_adapters.acp import methods
from idleness_adapters.acp.conversation.sessions import SessionState, Stage
from idleness_adapters.acp.jsonrpc import text
from idleness_adapters.proxy.agent import Agent, Declined
from idleness_adapters.proxy.ended_work import state_of
from idleness_adapters.proxy.ports import AgentFailure, Decider
from idleness_adapters.proxy.states import AgentState
from idleness_adapters.proxy.supervisor import ProxyContext, Supervisor

log = logging.getLogger("idleness")

_TO_CLOSE = 10 * SECOND


class IdleSessionCloser:
    """`is_quiet` says that nothing of the client's waits to be delivered."""

    def __init__(
        self, context: ProxyContext, supervisor: Supervisor, decider: Decider, is_quiet: Callable[[], bool]
    ) -> None:
        self._name, self._clock, self._conversation = context.name, context.clock, context.conversation
        self._supervisor, self._decider, self._is_quiet = supervisor, decider, is_quiet
        self._declined_by: Agent | None = None

    async def attend(self, agent: Agent) -> None:
        while True:
            await self._clock.sleep(
                min(max(self._conversation.monitor.policy.idle_after // 4, SECOND // 4), MINUTE)
            )
            for id in self._closable(agent, self._conversation.sessions):
                await self._decider.sleep_session(partial(self._close, agent, id))

    def _closable(self, agent: Agent, among: Iterable[str]) -> dict[str, Verdict]:
        conversation, monitor = self._conversation, self._conversation.monitor
        if len(conversation.sessions) < 2 or agent is self._declined_by or not conversation.setup.closes:
            return {}
        if any(each.origin.purpose is Purpose.TURN for each in agent.jobs.running.values()):
            return {}  # No call says whose job that is.
        sessions = [
            conversation.sessions[id]
            for id in among
            if id in monitor.sessions and id in conversation.sessions
        ]
        asked = (*conversation.requests.by_client.values(), *conversation.requests.by_agent.values())
        in_use = {text(each.params, "sessionId") for each in asked}
        in_use.update(each.id for each in sessions if each.stage is not Stage.OPEN or not each.ready)
        idle = closable(
            {each.id: self._evidence(agent, each) for each in sessions}, self._clock.now(), monitor.policy
        )
        return {id: verdict for id, verdict in idle.items() if id not in in_use}

    def _evidence(self, agent: Agent, session: SessionState) -> Evidence:
        losses = state_of(self._conversation, agent.jobs, session)
        losses += [Loss.CONVERSATION] * (not session.outlives_a_stop(self._conversation.quirks))
        ledger = replace(self._conversation.monitor.sessions[session.id], losses=tuple(losses))
        return Evidence(ledger, workspace_work_at=session.used_at)

    async def _close(self, agent: Agent, id: str) -> Verdict | None:
        """There is no await between the last check and the moment when the session's frames stop crossing."""
        async with self._supervisor.changing:
            agent.link.catch_up()
            verdict = self._closable(agent, {id, *self._conversation.monitor.in_brief}).get(id)
            if not (verdict and self._supervisor.state is AgentState.AWAKE and self._is_quiet()):
                return None
            session = self._conversation.sessions[id]
            session.stage, params = Stage.DORMANT, {"sessionId": self._conversation.aliases.agent_id(id)}
            try:
                with self._clock.move_on_after(_TO_CLOSE):
                    await agent.call(methods.CLOSE, params)
            except Declined as declined:
                log.warning("%s: its sessions will not sleep one by one: %s", self._name, declined)
                session.stage, self._declined_by = Stage.OPEN, agent
                return None
            except AgentFailure:
                return None
            self._supervisor.teller.tell("the thread was closed while it was idle", [session])
            self._conversation.put_away(session)
            return verdict
