"""Answering a client from what was saved, for as long as that takes no agent."""

from collections.abc import Sequence

from idleness import Clock, Policy
from idleness.records.attachments import Attachment
from idleness_adapters.acp import methods
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.frames import encode, members, parse
from idleness_adapters.acp.jsonrpc import Id, Json, error, id_of, part, result, session_id
from idleness_adapters.acp.monitor import Monitor
from idleness_adapters.proxy.ports import Listener
from idleness_adapters.resident.hub import Hub
from idleness_adapters.resident.joining import may_change_terms
from idleness_adapters.resident.protocol import Hello, Welcome, control, is_control, numbered, unnumbered
from idleness_adapters.resident.saved import Aliases, Saved


class StandIn(Listener):
    """It is the resident's own hub, with one client, and no proxy behind it.

    Nothing that it does is kept, so it gives no receipts and no new numbers. A resident hears it all again.
    A `refusal` says why none could be had, and is the answer to the requests that were waiting for one.
    """

    full = False

    def __init__(
        self, attachment: Attachment, hello: Hello, clock: Clock, refusal: str | None, *, read_only: bool
    ) -> None:
        saved, self._hello = Saved.read(attachment.saved), hello
        self._seal, self._resident_lives = saved.seal, attachment.resident is not None
        self.conversation = Conversation(Monitor(Policy()), Aliases({}))
        saved.restore(self.conversation)
        self._hub = Hub(self.conversation, clock, saved, lambda _: None)
        self._hub.listen(self)
        self._last_saved, self._read_only = self._hub.log.last, read_only
        self._lines: list[bytes] = []
        self._refusal = refusal
        self.prompt: Id = None
        """Of the prompt for which a resident is needed, if it is for one."""
        self.is_needed = self._resident_lives and not (read_only or refusal) and self._is_behind(hello.cursor)
        """The client has sent something, or missed something, that only a resident can deal with."""
        self._seat = self._hub.join(hello, self, read_only=read_only, knows_all=not self._resident_lives)

    def heard(self, line: bytes) -> None:
        number, _, frame = unnumbered(line)
        for message in members(parse(frame)) if self._resident_lives and number > self._seat.received else ():
            if "method" not in message or self._needs_the_log(message):
                if refusal := self._need(message):
                    self._lines.append(numbered(encode(refusal), 0, 0, answers=True))
                return
        self._hub.heard(self._seat, line)

    def take_lines(self) -> list[bytes]:
        lines, self._lines = self._lines, []
        return lines

    def _is_behind(self, cursor: int) -> bool:
        """A resident that is only frozen has what it lacks."""
        log = self._hub.log
        ends = (each for each in log.since(cursor) if each.to == self._hello.client)
        return any(ends) or any(log.latest.get(id, 0) > cursor for id in self._hello.sessions)

    def _needs_the_log(self, message: Json) -> bool:
        session, log = session_id(message) or "", self._hub.log
        if self._read_only or not (
            message["method"] in methods.OPENS or methods.is_cancel(message["method"])
        ):
            return False
        known = self.conversation.session_of(message) if message["method"] in methods.OPENS else None
        if known and may_change_terms(known, part(message, "params")):
            return True
        return not self._seal or self._seal.asks or log.latest.get(session, 0) > log.seen.get(session, 0)

    def _need(self, message: Json) -> Json | None:
        """Return the refusal, if it has waited for a resident in vain."""
        is_request = "id" in message and "method" in message
        if self._refusal and is_request and any(id == id_of(message) for _, id in self._hello.open):
            return error(id_of(message), self._refusal)
        if is_request or not self._refusal:
            self.is_needed |= not self._read_only
            if self.prompt is None and message.get("method") == methods.PROMPT:
                self.prompt = id_of(message)
        return None

    # As the hub's proxy

    def frames(self, frames: list[bytes]) -> None:
        for message in (each for frame in frames for each in members(parse(frame))):
            if "id" not in message and "prompt" not in part(message, "params"):
                continue  # A notification waits in its tether.
            if not self.is_needed and (answer := self.conversation.last_answer(message)):
                self._hub.send([encode(answer)])
            elif (
                message["method"] == methods.CLOSE
                and self.conversation.session_of(message)
                and not self._resident_lives
            ):
                self._hub.send([encode(result(id_of(message), {}))])
            elif refusal := self._need(message):
                self._hub.send([encode(refusal)])

    def too_large(self, envelope: Json) -> None: ...

    def pressure_changed(self) -> None: ...

    def ended(self) -> None: ...

    # As its client's outlet

    def send(self, frames: Sequence[bytes]) -> None:
        for line in frames:
            if is_control(line):
                if not self._resident_lives:
                    self._lines.append(
                        control(Welcome(self._hub.crashes, min(self._seat_cursor, self._last_saved)))
                    )
                elif not self._hello.setup:
                    self._lines.append(
                        control(Welcome(self._hub.crashes - (not self._seal), self._last_saved))
                    )
            else:
                number, _, frame = unnumbered(line)
                is_new = number > self._last_saved
                if is_new or not self._resident_lives:
                    self._lines.append(
                        numbered(frame, 0 if is_new else number, 0, answers=line.startswith(b"="))
                    )

    @property
    def _seat_cursor(self) -> int:
        return self._hub.seats.by_name[self._hello.client].cursor

    def flow(self, reading: bool) -> None: ...

    def catch_up(self) -> None: ...

    def close(self) -> None: ...
