"""The client's side of a hosted proxy. Clients take it in turn, and to the proxy it never closes."""

import asyncio
from collections.abc import Callable, Iterable, Sequence

from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.frames import encode, parse, rewritten
from idleness_adapters.acp.jsonrpc import Id, Json
from idleness_adapters.proxy.links.channel import Channel
from idleness_adapters.proxy.ports import Link, Listener
from idleness_adapters.service.gateway.journal import Journal
from idleness_adapters.service.gateway.returning import Returning


class Seat(Link, Listener):
    """It is the proxy's link, and the listener of the present client's channel."""

    broken = False

    def __init__(self, conversation: Conversation, open_ids: Callable[[], Iterable[Id]]) -> None:
        self._conversation, self._open_ids = conversation, open_ids
        self.channel: Channel | None = None
        self._journal = Journal()
        self._returning: Returning | None = None
        self._reading = False

    def take(self, channel: Channel | None) -> None:
        """The last client, if there is one, has gone for good."""
        if self.channel:
            self.channel.close()
            away = self._returning.away if self._returning else set()
            self._journal.client_left(self._conversation.sessions.keys() - away, away)
        self.channel = channel
        self._returning = Returning(
            self._conversation, self._journal, self._open_ids(), tell=self._tell, answer=self._answer
        )
        if channel:
            channel.listen(self)
            channel.flow(self._reading)
        self._proxy.pressure_changed()

    def forget(self) -> None:
        """The agent sleeps, and the client has had everything: keep nothing more for it."""
        if self.channel and self.channel.carried and not (self._returning and self._returning.away):
            self._journal.clear()
            self.channel.trim(2**14)

    # As the proxy's link

    @property
    def full(self) -> bool:
        return self.channel is not None and self.channel.carried and self.channel.full

    def listen(self, listener: Listener) -> None:
        self._proxy = listener

    def flow(self, reading: bool) -> None:
        self._reading = reading
        if self.channel:
            self.channel.flow(reading)

    def catch_up(self) -> None:
        """A channel passes each frame on as it arrives."""

    def send(self, frames: Sequence[bytes]) -> None:
        if self.channel and self.channel.overflows:
            self.take(None)  # The agent must not wait for a client that may never come back.
        self._journal.add("agent", frames)
        if self._returning:
            frames = self._through(self._returning.to_client, frames)
        if self.channel:
            self.channel.send(frames)

    async def flush(self) -> None:
        if self.channel:
            await self.channel.flush()

    def close(self) -> None:
        if self.channel:
            self.channel.close()

    # As the channel's listener

    def frames(self, frames: list[bytes]) -> None:
        if self._returning:
            frames = self._through(self._returning.from_client, frames)
        self._journal.add("client", frames)
        self._proxy.frames(frames)

    def too_large(self, envelope: Json) -> None:
        self._proxy.too_large(envelope)

    def pressure_changed(self) -> None:
        self._proxy.pressure_changed()

    def ended(self) -> None:
        """A channel does not end by itself: its host says when the client has gone."""

    def _through(self, change: Callable[[Json], Json | None], frames: Sequence[bytes]) -> list[bytes]:
        passed = [rewritten(frame, parse(frame), change) for frame in frames]
        if self.channel and self._returning and self._returning.done:
            self._returning = None
        return [frame for frame in passed if frame is not None]

    def _tell(self, message: Json) -> None:
        if self.channel:
            self.channel.send([encode(message)])

    def _answer(self, answer: Json) -> None:
        asyncio.get_running_loop().call_soon(self._proxy.frames, [encode(answer)])
