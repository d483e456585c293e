"""One run of the agent: the hot path from it to the client, and the requests that the proxy itself makes."""

import logging
from collections import deque
from collections.abc import Callable
from typing import Any

import anyio

from idleness import Clock
from idleness.durations import Instant
from idleness.evidence.jobs import Jobs
from idleness_adapters.acp.conversation import from_agent
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.frames import MAX_FRAME, amid_noise, encode, members, parse, rewritten
from idleness_adapters.acp.jsonrpc import (
    AUTH_REQUIRED,
    INTERNAL_ERROR,
    INVALID_REQUEST,
    Id,
    Json,
    error,
    failed,
    id_like,
    id_of,
    part,
    request,
    text,
)
from idleness_adapters.proxy.ports import AgentFailure, AgentLink, Link, Listener

log = logging.getLogger("idleness")

_LOGGABLE = 2**16


class Declined(AgentFailure):
    """It answered with an error, so it is at least alive."""


class Agent(Listener):
    def __init__(
        self,
        link: AgentLink,
        client: Link,
        conversation: Conversation,
        clock: Clock,
        changed: Callable[[], None],
        passes_noise: bool,
    ) -> None:
        """`changed` is called whenever frames have crossed, or the link has filled or drained."""
        self.link, self._client, self._conversation, self._clock = link, client, conversation, clock
        self._changed = changed
        self.passes_noise = passes_noise
        """False while a successor starts up: the client has seen one banner, and needs no other."""
        self.gone, self.hung_up = anyio.Event(), anyio.Event()
        """The first is set once it or we have left, and the second once the client has been told."""
        self.jobs = Jobs(conversation.monitor.policy)
        self._cause = ""
        self._now: Instant = 0
        self._waiting: dict[Id, tuple[anyio.Event, Json]] = {}
        self._sent: deque[Any] = deque(maxlen=8)
        """Its log may quote these, and a quote is not a frame."""
        link.listen(self)

    def send(self, frame: bytes, value: Any = None) -> None:
        if len(frame) < _LOGGABLE:
            self._sent.append(value)
        self.link.send([frame])

    async def call(self, method: str, params: Json) -> Json:
        """The result of a request that the client never sees."""
        conversation, answered, answer = self._conversation, anyio.Event(), Json()
        while (id := id_like(conversation.setup.example_id)) in conversation.requests.by_client:
            pass
        if not self.hung_up.is_set():
            self._waiting[id] = answered, answer  # It stays if we give up, to hide a late answer.
            self.send(encode(asked := request(id, method, params)), asked)
            await answered.wait()
        self.check(method)
        if not failed(answer):
            return part(answer, "result")
        problem = part(answer, "error")
        detail = text(part(problem, "data"), "details") or text(problem, "message") or "an error"
        # Clients start their login on this one code.
        code = AUTH_REQUIRED if problem.get("code") == AUTH_REQUIRED else INTERNAL_ERROR
        raise Declined(f"{method} failed: {detail[:500]}", code)

    def check(self, during: str) -> None:
        """After any wait: raise if it has ended meanwhile, which has undone all that was restored."""
        if self.hung_up.is_set():
            raise AgentFailure(f"{self._cause} during {during}")

    def awaits(self, id: Id) -> bool:
        """Whether one of our own requests is open under this id."""
        return id in self._waiting

    def hang_up(self, cause: str) -> None:
        self._cause = cause
        self.link.close()
        for event in self.gone, self.hung_up, *(answered for answered, _ in self._waiting.values()):
            event.set()

    def frames(self, frames: list[bytes]) -> None:
        self._now, passing, cross = self._clock.now(), [], self._cross
        for frame in frames:
            value = parse(frame)
            if value is None:
                passing += self._not_json(frame)
            elif (self.passes_noise or members(value)) and (
                passed := rewritten(frame, value, cross)
            ) is not None:
                passing.append(passed)
        self._client.send(passing)
        self._changed()

    def too_large(self, envelope: Json) -> None:
        answer = encode(refusal(envelope, "agent"))
        if "id" in envelope and "method" in envelope:
            self.send(answer)
        else:
            self.frames([answer])

    def pressure_changed(self) -> None:
        self._changed()

    def ended(self) -> None:
        self.gone.set()

    def _cross(self, message: Json) -> Json | None:
        if "method" not in message and (waiting := self._waiting.pop(id_of(message), None)):
            waiting[1].update(message)
            waiting[0].set()
            return None
        return from_agent.to_client(self._conversation, message, self._now)

    def _not_json(self, line: bytes) -> list[bytes]:
        found = [each for each in amid_noise(line) if each not in self._sent]
        crossed = [*map(self._cross, found)]
        if self.passes_noise and all(new is old for new, old in zip(crossed, found, strict=True)):
            return [line]
        return [encode(each) for each in crossed if each is not None]


def refusal(envelope: Json, sender: str) -> Json:
    """The error that stands in for a frame that is too large."""
    cause = f"a frame from the {sender} is larger than {MAX_FRAME // 2**20} MiB, and was dropped"
    log.warning("%s", cause)
    return error(envelope.get("id"), cause, INVALID_REQUEST)
