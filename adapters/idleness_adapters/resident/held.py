"""Requests that wait their turn in one session. This does no I/O.

A replay cannot be told from a turn, or from another replay. And it ends by putting back the session's mode,
which would undo a choice that was made meanwhile.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

from idleness.durations import MINUTE, Instant
from idleness_adapters.acp import methods
from idleness_adapters.acp.conversation.choices import SETTERS
from idleness_adapters.acp.jsonrpc import Json, session_id
from idleness_adapters.resident.seats import Seat

LONGEST_WAIT = 2 * MINUTE
_WAITS_FOR = {
    **dict.fromkeys(methods.REOPENS, (*methods.REOPENS, *SETTERS)),
    **dict.fromkeys((methods.PROMPT, *SETTERS), methods.REOPENS),
}


class HeldMessage(NamedTuple):
    seat: Seat
    message: Json
    since: Instant


class Held(list[HeldMessage]):
    """In the order in which they came."""

    def stands_before(self, message: Json, open_methods: Collection[str]) -> bool:
        """`open_methods` are those that the agent has yet to answer in its session."""
        if any(each in open_methods for each in _WAITS_FOR.get(message["method"], ())):
            return True
        return any(session_id(each.message) == session_id(message) for each in self)

    def take(self, wanted: Callable[[HeldMessage], bool] = bool) -> list[HeldMessage]:
        taken, self[:] = [each for each in self if wanted(each)], [each for each in self if not wanted(each)]
        return taken
