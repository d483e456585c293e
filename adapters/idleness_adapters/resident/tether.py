"""A client's end of the protocol. It outlives any connection, and does no I/O.

It keeps each frame until a resident has it, and whatever a new resident would have to be told again.
"""

import secrets
from collections import deque

from idleness_adapters.acp import methods
from idleness_adapters.acp.conversation.setup import subject_of
from idleness_adapters.acp.frames import MAX_FRAME, encode, envelope, members, parse
from idleness_adapters.acp.jsonrpc import Id, Json, failed, id_of, part, text
from idleness_adapters.proxy.agent import refusal
from idleness_adapters.resident.protocol import (
    Again,
    Beat,
    Bye,
    Hello,
    Welcome,
    control,
    control_in,
    is_control,
    numbered,
    unnumbered,
)

_MOST_KEPT = 2**20
"""Bytes, beside the oldest frame. Beyond it the client is not read. Mere notifications may have half."""
_BEATS_TO_BE_SURE = 4
"""By then, pings would have ended a connection that had not carried a frame."""


class Tether:
    """One that `returns` is beside its client, and so knows what that has had. A gateway's cannot."""

    def __init__(self, *, returns: bool) -> None:
        self._client, self._returns = secrets.token_hex(12), returns
        self._kept: dict[int, tuple[bytes, bool]] = {}
        """By number: each frame that no resident has, and whether it is a mere notification."""
        self._open: dict[Id, tuple[int, Json]] = {}
        self._setup: dict[str, tuple[str, Json]] = {}
        self._sessions: dict[str, Json] = {}
        self._kept_bytes = self._numbered = self._sent = self._in_doubt = self._doubt_at_hello = 0
        self._crashes = self._cursor = 0
        self._at_beats = deque([0], maxlen=1 if returns else _BEATS_TO_BE_SURE)
        self._owes_hello, self._owes_receipt, self._said_bye = True, False, False
        self._bye: Bye | None = None

    @property
    def full(self) -> bool:
        """One large prompt must not shut out its own cancel."""
        oldest, _ = next(iter(self._kept.values()), (b"", False))
        return self._kept_bytes - len(oldest) > _MOST_KEPT

    @property
    def open_ids(self) -> list[Id]:
        return list(self._open)

    def from_client(self, frame: bytes) -> list[bytes]:
        """Return the answer, if it is refused at once."""
        if len(frame) > MAX_FRAME - 64:
            return [encode(refusal(envelope(frame, frame), "client"))]
        self._numbered += 1
        messages = members(parse(frame))
        for each in messages:
            if "method" in each and "id" in each:
                remembered = each["method"] in methods.OPENS or "prompt" not in part(each, "params")
                self._open[id_of(each)] = self._numbered, each if remembered else {"method": ""}
        self._kept[self._numbered] = frame, all(map(_is_a_mere_notification, messages))
        self._kept_bytes += len(frame)
        if self._kept_bytes > _MOST_KEPT // 2:
            self._drop_old_notifications()
        return []

    def leave(self, *, cleanly: bool) -> None:
        self._bye = Bye(self._cursor if cleanly else None)

    def reconnect(self) -> None:
        self._owes_hello, self._said_bye = True, False

    def outgoing(self) -> list[bytes]:
        """The lines to send now. From here on they may have arrived."""
        lines = []
        if self._owes_hello:
            lines.append(control(self._hello()))
            self._owes_hello, self._sent, self._doubt_at_hello = False, 0, self._in_doubt
        lines += (numbered(each, n, self._cursor) for n, (each, _) in self._kept.items() if n > self._sent)
        if self._owes_receipt:
            lines.append(numbered(b"", 0, self._at_beats[0]))
        self._owes_receipt, self._sent, self._in_doubt = False, self._numbered, self._numbered
        lines += [control(self._bye)] if self._bye and not self._said_bye else []
        self._said_bye = bool(self._bye)
        return lines

    def to_client(self, line: bytes) -> bytes:
        """The frame in a line from the other end, if it has one. After a control line, see `outgoing`."""
        if is_control(line):
            self._control(control_in(line))
            return b""
        number, received, frame = unnumbered(line)
        self._cursor = number or self._cursor
        while self._kept and (first := next(iter(self._kept))) <= received:
            self._forget(first)
        if line.startswith(b"="):
            for each in members(parse(frame)):
                self._answered(each)
        return frame

    def _control(self, said: object) -> None:
        match said:
            case Welcome(crashes, cursor):
                self._crashes, self._cursor = crashes, cursor
            case Beat():
                self._at_beats.append(self._cursor)
                self._owes_receipt = True
            case Again(reached):
                self._in_doubt = self._in_doubt if reached else self._doubt_at_hello
                self.reconnect()

    def _answered(self, answer: Json) -> None:
        number, asked = self._open.pop(id_of(answer), (0, {}))
        if all(each != number for each, _ in self._open.values()):
            self._forget(number)  # One that stood in for a sleeping resident gives no receipts.
        method, params = asked.get("method", ""), part(asked, "params")
        session = text(part(answer, "result"), "sessionId") or text(params, "sessionId") or ""
        if failed(answer):
            return
        if method in methods.OPENS:
            self._sessions[session] = params
        elif methods.closes(method):
            self._sessions.pop(session, None)
        elif subject := method if method == methods.INITIALIZE else subject_of(method, params):
            self._setup[subject] = method, params

    def _drop_old_notifications(self) -> None:
        sizes = {number: len(frame) for number, (frame, is_mere) in self._kept.items() if is_mere}
        excess = sum(sizes.values()) - _MOST_KEPT // 2
        for number, size in sizes.items():
            if excess > 0 and number != self._numbered:
                self._forget(number)
                excess -= size

    def _forget(self, number: int) -> None:
        self._kept_bytes -= len(self._kept.pop(number, (b"",))[0])

    def _hello(self) -> Hello:
        return Hello(
            self._client,
            self._returns,
            self._crashes,
            self._cursor,
            self._in_doubt,
            tuple((number, id) for id, (number, _) in self._open.items()),
            tuple(self._setup.values()),
            self._sessions,
        )


def _is_a_mere_notification(message: Json) -> bool:
    """Such as of an editor's documents. It begins no work, and ends none."""
    acts = "prompt" in part(message, "params") or methods.is_cancel(message.get("method", ""))
    return "id" not in message and not acts
