"""The client's side of the proxy. Its messages go straight on, or wait in order for the agent to be ready."""

import logging
from collections import deque
from typing import Any, Protocol

import anyio

from idleness import Clock
from idleness_adapters.acp.jsonrpc import INTERNAL_ERROR, Json, encode, error, id_of, parse, result
from idleness_adapters.acp.observer import LOGINS, OPENS
from idleness_adapters.acp.proxy.agent import AgentFailure, Declined
from idleness_adapters.acp.proxy.conversation import LOGOUTS, Memory, Stage
from idleness_adapters.acp.proxy.pipes import Inlet, Listener, Outlet
from idleness_adapters.acp.proxy.relay import Relay
from idleness_adapters.acp.proxy.requests import CANCEL
from idleness_adapters.acp.proxy.supervisor import Launch, Supervisor
from idleness_adapters.acp.proxy.wire import members, refusal, rewritten

log = logging.getLogger("idleness")

PROMPT = "session/prompt"
_MAX_QUEUED = 2**20
"""With more bytes than this waiting for a wake, we stop reading from the client."""
_CANCELS = (CANCEL, "session/cancel", "tool_call/cancel", "terminal/cancel")


class Keeper(Protocol):
    """Whoever decides about sleep. The conversation never waits for it, except in `admit`."""

    admits_prompts: bool

    async def admit(self, session: str) -> bool:
        """If `admits_prompts`: whether the turn that has just been observed may go ahead."""

    def changed(self) -> None:
        """The ledgers may have."""

    def waking(self) -> None:
        """The client needs the agent, and it is being started."""

    def crashed(self) -> None: ...

    async def run(self) -> None:
        """Until cancelled."""


class Front(Listener):
    keeper: Keeper

    def __init__(self, launch: Launch, relay: Relay, clock: Clock, stdin: int, stdout: int) -> None:
        self.launch, self.relay, self.clock = launch, relay, clock
        self.inlet, self.outlet = Inlet(stdin, self), Outlet(stdout, self.changed)
        self.supervisor = Supervisor(launch, relay, self.outlet, clock, self.changed)
        self.queue: deque[tuple[bytes, Any]] = deque()
        self.client_gone = anyio.Event()
        self._queued = anyio.Event()
        self._queued_bytes = 0

    def frames(self, frames: list[bytes]) -> None:
        for frame in frames:
            message = parse(frame)
            asks = _asks(message)
            # An answer never waits: the agent may need it before it can finish waking.
            if asks and (self.queue or not all(map(self._can_pass, asks))):
                self.queue.append((frame, message))
                self._queued_bytes += len(frame)
                self._queued.set()
            else:
                self._accept(asks)
                self._send(frame, message)
        self.changed()

    def too_large(self, envelope: Json) -> None:
        answer = encode(refusal(envelope, "client"))
        if "id" in envelope and "method" not in envelope:
            self.frames([answer])
        else:
            self.outlet.send([answer])

    def ended(self) -> None:
        self.client_gone.set()

    def changed(self) -> None:
        """Apply back-pressure: read from a side only while the other keeps up."""
        agent = self.supervisor.agent
        self.inlet.flow(self._queued_bytes <= _MAX_QUEUED and not (agent and agent.outlet.full))
        if agent:
            agent.inlet.flow(not self.outlet.full)
        if self.outlet.broken:
            self.client_gone.set()
        self.keeper.changed()

    async def deliver(self) -> None:
        """Empty the queue, for ever. A message stays in it until it has been sent or refused."""
        while True:
            await self._queued.wait()
            self._queued = anyio.Event()
            while self.queue:
                try:
                    await self._deliver(*self.queue[0])
                    self._dequeue()
                except AgentFailure as failure:
                    log.warning("%s: %s", self.launch.workspace, failure)
                    self._refuse(self._dequeue(), str(failure), failure.code)
                    if not isinstance(failure, Declined):  # Nobody should sit through one hang after another.
                        self.refuse_all(str(failure))
                self.changed()

    def refuse_all(self, cause: str) -> None:
        while self.queue:
            self._refuse(self._dequeue(), cause)

    async def _deliver(self, frame: bytes, message: Any) -> None:
        asks = _asks(message)
        if type(message) is dict and self._settled_here(message):
            return
        await self._get_ready(asks)
        self._accept(asks)
        prompts = [each for each in asks if each["method"] == PROMPT] if self.keeper.admits_prompts else []
        agent = self.supervisor.agent
        for session in filter(None, map(self.relay.session_of, prompts)):
            if not await self.keeper.admit(session.id) and agent is self.supervisor.agent:
                cause = "the workspace is going to sleep, and will be woken: retry this prompt shortly"
                return self._answer([error(id_of(each), cause) for each in asks if "id" in each], message)
        if agent is self.supervisor.agent:  # Otherwise its crash has answered them.
            self._send(frame, message)

    async def _get_ready(self, asks: list[Json]) -> None:
        methods = [each["method"] for each in asks]
        needed = [session for session in map(self._session_needed, asks) if session]
        if not self.supervisor.running:
            self.keeper.waking()
        try:
            await self.supervisor.wake(
                f"the client sent {ascii(methods[0])[1:-1][:64]}",
                needed,
                # The client may be about to mend the very thing that fails.
                strict=methods[0] not in OPENS,
                log_in=methods[0] not in (*LOGINS, *LOGOUTS),
            )
        except AgentFailure as failure:
            raise type(failure)(f"could not wake the agent: {failure}", failure.code) from None
        for ask in asks:
            if ask["method"] == PROMPT and (session := self.relay.session_of(ask)) and session.choices.owed:
                lost = ", ".join(f"{choice.name} {value!r}" for choice, value in session.choices.owed.items())
                raise Declined(
                    f"the prompt was not sent: after its sleep the agent refused to restore {lost}"
                )

    def _can_pass(self, ask: Json) -> bool:
        if not self.supervisor.running or (self.keeper.admits_prompts and ask["method"] == PROMPT):
            return False
        session = self.relay.session_of(ask)
        return session is None or session.ready

    def _session_needed(self, ask: Json) -> Memory | None:
        return None if ask["method"] in ("session/delete", *_CANCELS) else self.relay.session_of(ask)

    def _settled_here(self, ask: Json) -> bool:
        """Cancelling or closing what is not running needs no agent."""
        method, session = ask["method"], self.relay.session_of(ask)
        dormant = session is not None and session.stage is Stage.DORMANT
        if "id" not in ask:
            return method in _CANCELS and (dormant or not self.supervisor.running)
        never_stored = method == "session/delete" and session is not None and not session.has_history
        if closes := dormant and (method == "session/close" or never_stored):
            self._accept([ask])
            self._answer([result(id_of(ask), {})], ask)
        return closes

    def _accept(self, asks: list[Json]) -> None:
        for ask in asks:
            self.relay.accept(ask, self.clock.now())

    def _send(self, frame: bytes, message: Any) -> None:
        passed = rewritten(frame, message, self._for_agent)
        if passed is not None and self.supervisor.agent:
            self.supervisor.agent.outlet.send([passed])

    def _for_agent(self, message: Json) -> Json | None:
        if type(message.get("method")) is not str:
            return self.relay.answer_to_agent(message, self.clock.now())
        if notice := self.relay.notice(message):
            self.outlet.send([encode(notice)])
        return self.relay.to_agent(message)

    def _answer(self, answers: list[Json], asked: Any) -> None:
        """Answer accepted requests in the agent's stead."""
        for answer in answers:
            self.relay.to_client(answer, self.clock.now())
        self._tell(answers, asked)

    def _refuse(self, asked: Any, cause: str, code: int = INTERNAL_ERROR) -> None:
        requests = [each for each in members(asked) if "id" in each and "method" in each]
        self._tell([error(id_of(each), cause, code) for each in requests], asked)

    def _tell(self, answers: list[Json], asked: Any) -> None:
        if answers:
            self.outlet.send([encode(answers if type(asked) is list else answers[0])])

    def _dequeue(self) -> Any:
        frame, message = self.queue.popleft()
        self._queued_bytes -= len(frame)
        return message


def _asks(message: Any) -> list[Json]:
    """The requests and notifications in a frame."""
    return [each for each in members(message) if type(each.get("method")) is str]
