"""Cutting a stream of bytes into frames, of which none is larger than the limit."""

from idleness_adapters.acp.frames import MAX_FRAME, envelope
from idleness_adapters.proxy.ports import Listener

BACKLOG = 2**18
"""A link is `full` with more bytes than this waiting to be written."""

_END = 1024


class Lines:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._partial = bytearray()
        self._dropped_head: bytes | None = None
        self._reported = False

    def feed(self, data: bytes) -> None:
        """All the frames of one read are passed on together, so that they can leave in one write."""
        *frames, rest = data.split(b"\n")
        if frames and self._partial:
            frames[:1] = self._complete(frames[0])
        if frames:
            self._listener.frames(frames)
        if rest:
            self._extend(rest)

    def end(self) -> None:
        """The last line needs no newline."""
        if self._partial and (last := self._complete(b"")):
            self._listener.frames(last)

    def _extend(self, piece: bytes) -> None:
        self._partial += piece
        if self._dropped_head is None and len(self._partial) > MAX_FRAME:
            self._dropped_head = bytes(self._partial[:_END])
            # Usually its start says whom to tell, and nobody need wait for its end.
            seen = envelope(self._dropped_head, b"")
            self._reported = "id" in seen and "method" in seen
            if self._reported:
                self._listener.too_large(seen)
        if self._dropped_head is not None:
            self._partial = self._partial[-_END:]

    def _complete(self, piece: bytes) -> list[bytes]:
        self._extend(piece)
        frame, self._partial = bytes(self._partial), bytearray()
        head, self._dropped_head = self._dropped_head, None
        if head is not None and not self._reported:
            self._listener.too_large(envelope(head, frame))
        return [frame] if head is None else []
