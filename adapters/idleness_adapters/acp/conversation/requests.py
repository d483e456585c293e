"""The requests that are open in each direction, so that every one gets exactly one answer."""

from dataclasses import dataclass

from idleness.durations import Instant
from idleness_adapters.acp import methods
from idleness_adapters.acp.jsonrpc import (
    CANCELLED,
    Id,
    Json,
    error,
    id_like,
    id_of,
    notification,
    part,
    result,
    session_id,
)
from idleness_adapters.acp.methods import CANCEL_REQUEST, ELICITATION, PERMISSION
from idleness_adapters.acp.track import bounded


@dataclass(frozen=True, slots=True)
class Request:
    id: Id
    """As its sender knows it."""
    method: str
    params: Json
    since: Instant
    work: int = 0
    """`Monitor.work` when it was sent."""

    def unanswered(self) -> Json:
        """What to tell an agent whose question nobody has answered."""
        if self.method == PERMISSION:
            return result(self.id, {"outcome": {"outcome": "cancelled"}})
        if self.method == ELICITATION:
            return result(self.id, {"action": "cancel"})
        return error(self.id, "nobody answered", CANCELLED)


class Requests:
    def __init__(self) -> None:
        self.by_client: dict[Id, Request] = {}
        self.by_agent: dict[Id, Request] = {}
        """Under the ids that the client was shown."""
        self.unsent: set[Id] = set()
        """Those of `by_client` that no agent has been sent, and that the end of one therefore does not
        answer.
        """
        self._withdrawn: dict[Id, None] = {}

    def agent_asked(self, message: Json, method: str, now: Instant) -> Json:
        """A new agent counts its ids from the start. A late "allow" must never answer another question."""
        id = shown = id_of(message)
        if id in self._withdrawn:
            shown = id_like(id)
        self.by_agent[shown] = Request(id, method, part(message, "params"), now)
        bounded(self.by_agent)
        return message if shown == id else {**message, "id": shown}

    def agent_cancelled(self, message: Json) -> Json:
        params = part(message, "params")
        id = id_of(params, "requestId")
        shown = next((shown for shown, request in self.by_agent.items() if request.id == id), id)
        return message if shown == id else {**message, "params": {**params, "requestId": shown}}

    def client_answered(self, message: Json) -> Json | None:
        """The answer as the agent must see it, or None if nobody is waiting for it any more."""
        shown = id_of(message)
        if shown in self._withdrawn:
            del self._withdrawn[shown]
            return None
        request = self.by_agent.pop(shown, None)
        return message if request is None or request.id == shown else {**message, "id": request.id}

    def withdraw(self, shown: Id) -> Json:
        """Give up one of the agent's requests, and return what tells the client so."""
        del self.by_agent[shown]
        self._withdrawn[shown] = None
        bounded(self._withdrawn)
        return notification(CANCEL_REQUEST, {"requestId": shown})


def is_cancelled_by(ask: Json, cancel: Json) -> bool:
    if "id" not in ask:
        return False
    if cancel["method"] == methods.CANCEL_REQUEST:
        return id_of(ask) == id_of(part(cancel, "params"), "requestId")
    same_session = session_id(ask) == session_id(cancel)
    return cancel["method"] == methods.CANCEL_TURN and same_session and "prompt" in part(ask, "params")
