"""The proxy's two ends: frames are read, put through the relay, and written."""

import logging
from collections.abc import Callable
from typing import Any

from idleness import Clock
from idleness.durations import Instant
from idleness_adapters.acp.jsonrpc import INVALID_REQUEST, Json, encode, error, parse
from idleness_adapters.acp.proxy.agent import Agent
from idleness_adapters.acp.proxy.pipes import MAX_FRAME, Listener, Outlet
from idleness_adapters.acp.proxy.relay import Relay

log = logging.getLogger("idleness")


def members(message: Any) -> list[Json]:
    """The messages in a frame, which may be a batch, or no message at all."""
    if type(message) is dict:
        return [message]
    return [each for each in message if type(each) is dict] if type(message) is list else []


def rewritten(frame: bytes, message: Any, change: Callable[[Json], Json | None]) -> bytes | None:
    """The frame after `change` has seen each of its messages: the same bytes unless it changed one."""
    if type(message) is dict:
        changed = change(message)
        return frame if changed is message else None if changed is None else encode(changed)
    if type(message) is not list:
        return frame
    batch = [change(each) if type(each) is dict else each for each in message]
    if all(new is old for new, old in zip(batch, message, strict=True)):
        return frame
    kept = [each for each in batch if each is not None]
    return encode(kept) if kept else None


def refusal(envelope: Json, sender: str) -> Json:
    """The error that stands in for a frame that is too large."""
    cause = f"a frame from the {sender} is larger than {MAX_FRAME // 2**20} MiB, and was dropped"
    log.warning("%s", cause)
    return error(envelope.get("id"), cause, INVALID_REQUEST)


class FromAgent(Listener):
    """The hot path."""

    agent: Agent

    def __init__(
        self,
        relay: Relay,
        client: Outlet,
        clock: Clock,
        crossed: Callable[[], None],
        ended: Callable[[], None],
    ) -> None:
        self._relay, self._client, self._clock = relay, client, clock
        self._crossed, self._ended = crossed, ended
        self._now: Instant = 0
        self.greeted = relay.conversation.greeting is None
        """False while a successor starts up: the client has seen one banner, and needs no other."""

    def frames(self, frames: list[bytes]) -> None:
        self._now, self._relay.streaming, passing = self._clock.now(), None, []
        for frame in frames:
            message = parse(frame)
            if (message is not None or self.greeted) and (
                passed := rewritten(frame, message, self._message)
            ) is not None:
                passing.append(passed)
        self._client.send(passing)
        self._crossed()

    def too_large(self, envelope: Json) -> None:
        answer = encode(refusal(envelope, "agent"))
        if "id" in envelope and "method" in envelope:
            self.agent.outlet.send([answer])
        else:
            self.frames([answer])

    def ended(self) -> None:
        self._ended()

    def _message(self, message: Json) -> Json | None:
        if "method" not in message and self.agent.takes(message):
            return None
        return self._relay.to_client(message, self._now)
