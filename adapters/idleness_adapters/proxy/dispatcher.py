"""The client's frames go straight on, are settled here, or wait in order for the agent."""

import logging
from collections.abc import Callable

import anyio

from idleness_adapters.acp import methods
from idleness_adapters.acp.conversation import from_agent, from_client, notices
from idleness_adapters.acp.conversation.requests import is_cancelled_by
from idleness_adapters.acp.conversation.sessions import History, SessionState, Stage
from idleness_adapters.acp.conversation.setup import subject_of
from idleness_adapters.acp.frames import encode, members, rewritten
from idleness_adapters.acp.jsonrpc import (
    INTERNAL_ERROR,
    PARSE_ERROR,
    Json,
    error,
    id_of,
    part,
    result,
)
from idleness_adapters.proxy.agent import Declined, refusal
from idleness_adapters.proxy.inbox import ClientFrame, Inbox
from idleness_adapters.proxy.ports import AgentFailure, Decider, Listener
from idleness_adapters.proxy.restoring import in_words
from idleness_adapters.proxy.states import AgentState
from idleness_adapters.proxy.supervisor import ProxyContext, Supervisor, WakeRequest

log = logging.getLogger("idleness")

_TRIES = 3
_TOO_LATE = "the workspace is going to sleep, and will be woken: retry this prompt shortly"


class Dispatcher(Listener):
    def __init__(
        self, context: ProxyContext, supervisor: Supervisor, decider: Decider, changed: Callable[[], None]
    ) -> None:
        self._name, self._client, self._clock = context.name, context.client, context.clock
        self._conversation, self._supervisor, self._decider = context.conversation, supervisor, decider
        self._changed = changed
        self.inbox = Inbox()
        self.client_gone = anyio.Event()

    def frames(self, frames: list[bytes]) -> None:
        for frame in frames:
            incoming = ClientFrame(frame)
            asks = incoming.asks
            if not asks:
                self._pass_answer(incoming)
            elif all(methods.is_cancel(ask["method"]) for ask in asks) and self._cancel(incoming):
                pass
            elif self.inbox.empty and self._can_pass(incoming):
                self._send(incoming)
            elif not (self.inbox.empty and self._settled_here(incoming)):
                self.inbox.add(incoming)
        self._changed()

    def too_large(self, envelope: Json) -> None:
        answer = encode(refusal(envelope, "client"))
        if "id" in envelope and "method" not in envelope:
            self.frames([answer])
        else:
            self._client.send([answer])

    def pressure_changed(self) -> None:
        if self._client.broken:
            self.client_gone.set()
        self._changed()

    def ended(self) -> None:
        self.client_gone.set()

    async def deliver(self) -> None:
        """Empty the inbox, for ever."""
        while incoming := await self.inbox.first():
            try:
                if incoming.asks and (self._can_pass(incoming) or not self._settled_here(incoming)):
                    await self._deliver(incoming)
                self.inbox.pop()
            except AgentFailure as failure:
                log.warning("%s: %s", self._name, failure)
                self._refuse(self.inbox.pop(), str(failure), failure.code)
                if not isinstance(failure, Declined):  # Nobody should sit through one hang after another.
                    self.refuse_all(str(failure))
            self._changed()

    def refuse_all(self, cause: str) -> None:
        while not self.inbox.empty:
            self._refuse(self.inbox.pop(), cause)

    def send_held(self) -> None:
        for incoming in self.inbox.release(self._can_pass):
            self._send(incoming)

    async def _deliver(self, incoming: ClientFrame) -> None:
        for _ in range(_TRIES):
            if not self._is_ready(incoming):
                await self._get_ready(incoming.asks)
            self.send_held()
            self._accept(incoming)
            agent, admitted = self._supervisor.agent, await self._admit(incoming)
            if agent and self._supervisor.state is not AgentState.AWAKE:
                await agent.hung_up.wait()
            if not incoming.asks:
                return None  # It was cancelled meanwhile.
            if agent is self._supervisor.agent:
                return self._send(incoming) if admitted else self._refuse(incoming, _TOO_LATE)
            incoming.accepted = False  # It was never sent, so the next agent can have it.
        return self._refuse(incoming, _TOO_LATE)

    async def _admit(self, incoming: ClientFrame) -> bool:
        prompts = (
            each
            for each in incoming.asks
            if each["method"] == methods.PROMPT and self._decider.admits_prompts
        )
        return all(
            [
                await self._decider.admit(each.id)
                for each in filter(None, map(self._conversation.session_of, prompts))
            ]
        )

    async def _get_ready(self, asks: list[Json]) -> None:
        method, params = asks[0]["method"], part(asks[0], "params")
        need = WakeRequest(
            f"the client sent {ascii(method)[1:-1][:64]}",
            [session for session in map(self._session_needed, asks) if session],
            strict=not _may_mend(asks[0]),
            replaces=subject_of(method, params),
        )
        try:
            await self._supervisor.wake(need)
        except AgentFailure as failure:
            raise type(failure)(f"could not wake the agent: {failure}", failure.code) from None
        for ask in asks:
            session = self._conversation.session_of(ask)
            if "prompt" in part(ask, "params") and session and (owed := session.choices.owed):
                raise Declined(
                    f"the prompt was not sent: after its sleep the agent refused to restore {in_words(owed)}."
                    f" Choose the {' and '.join(each.name for each in owed)} again, or start a new thread"
                )

    def _is_ready(self, incoming: ClientFrame) -> bool:
        agent = self._supervisor.agent
        if self._supervisor.state is not AgentState.AWAKE or agent is None or self._conversation.setup.owed:
            return False
        for ask in incoming.asks:
            session = self._session_needed(ask)
            if (session and not session.ready) or agent.awaits(id_of(ask)):
                return False
        return True

    def _can_pass(self, incoming: ClientFrame) -> bool:
        needs_admitting = self._decider.admits_prompts and any(
            ask["method"] == methods.PROMPT for ask in incoming.asks
        )
        return not needs_admitting and self._is_ready(incoming)

    def _session_needed(self, ask: Json) -> SessionState | None:
        session = self._conversation.session_of(ask)
        return session if session and methods.needs_open_session(ask["method"]) else None

    def _pass_answer(self, incoming: ClientFrame) -> None:
        """It never waits: the agent may need it before it can finish waking."""
        if incoming.value is None and incoming.frame.strip() and not self._supervisor.agent:
            self._client.send([encode(error(None, "that line is not JSON", PARSE_ERROR))])
        self._send(incoming)

    def _cancel(self, incoming: ClientFrame) -> bool:
        """Answer what it cancels in the inbox, at once. Return False if it has to wait its turn after all."""
        for cancel in incoming.asks:
            for waiting in self.inbox.waiting:
                for ask in waiting.asks:
                    if is_cancelled_by(ask, cancel):
                        self._answer(waiting, [notices.cancelled(ask, self._conversation.setup.version)])
                        waiting.remove(ask)
        sessions = filter(None, map(self._conversation.session_of, incoming.asks))
        if self._supervisor.state is AgentState.AWAKE and all(
            each.stage is not Stage.DORMANT for each in sessions
        ):
            self._send(incoming)
            return True
        return not self._cancels_frozen_work(incoming) and all("id" not in each for each in incoming.asks)

    def _cancels_frozen_work(self, incoming: ClientFrame) -> bool:
        at_stake = self._supervisor.state is AgentState.FROZEN and self._conversation.requests.by_client
        return bool(at_stake) and any(methods.is_cancel(ask["method"]) for ask in incoming.asks)

    def _settled_here(self, incoming: ClientFrame) -> bool:
        """Of one that cannot pass now. Much needs no agent."""
        asks, conversation = incoming.asks, self._conversation
        if len(members(incoming.value)) > len(asks) or self._cancels_frozen_work(incoming):
            return False
        if all("id" not in ask and "prompt" not in part(ask, "params") for ask in asks):
            self.inbox.hold(incoming)
            return True
        if all(known := [conversation.last_answer(ask) for ask in asks]):
            self._client.send(incoming.answer_with([each for each in known if each]))
            return True
        if all(map(self._closes_dormant, asks)):
            self._accept(incoming)
            self._answer(incoming, [result(id_of(ask), {}) for ask in asks])
            return True
        return False

    def _closes_dormant(self, ask: Json) -> bool:
        session = self._conversation.session_of(ask)
        if session is None or session.stage is not Stage.DORMANT or "id" not in ask:
            return False
        return ask["method"] == methods.CLOSE or (
            methods.closes(ask["method"]) and session.history is History.NONE
        )

    def _accept(self, incoming: ClientFrame) -> None:
        if not incoming.accepted:
            incoming.accepted = True
            for ask in incoming.asks:
                from_client.accept(self._conversation, ask, self._clock.now())

    def _send(self, incoming: ClientFrame) -> None:
        self._accept(incoming)
        passed = rewritten(incoming.frame, incoming.value, self._for_agent)
        if passed is not None and (agent := self._supervisor.agent):
            agent.send(passed, incoming.value)

    def _for_agent(self, message: Json) -> Json | None:
        conversation = self._conversation
        if "method" not in message:
            return from_client.answer_to_agent(conversation, message, self._clock.now())
        session = conversation.session_of(message)
        if session and "prompt" in part(message, "params") and (told := conversation.take_notices(session)):
            self._client.send([*map(encode, told)])
        if message["method"] == methods.PROMPT:
            self._decider.prompted(id_of(message))
        return from_client.to_agent(conversation, message)

    def _refuse(self, incoming: ClientFrame, cause: str, code: int = INTERNAL_ERROR) -> None:
        self._answer(incoming, [error(id_of(each), cause, code) for each in incoming.asks if "id" in each])

    def _answer(self, incoming: ClientFrame, answers: list[Json]) -> None:
        """In the agent's stead."""
        if incoming.accepted:
            for answer in answers:
                from_agent.to_client(self._conversation, answer, self._clock.now())
        self._client.send(incoming.answer_with(answers))


def _may_mend(ask: Json) -> bool:
    """The client may be about to put right the very thing that fails, or to find out what does."""
    method = ask["method"]
    return method in methods.OPENS or methods.is_read(method) or bool(subject_of(method, part(ask, "params")))
