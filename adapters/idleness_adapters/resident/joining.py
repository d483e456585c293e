"""What a client finds when it comes to a conversation that began without it. This does no I/O."""

from collections.abc import Iterator
from typing import Any, TypeAlias

from idleness_adapters.acp import methods
from idleness_adapters.acp.conversation.choices import Setting
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.conversation.sessions import SessionState, Stage
from idleness_adapters.acp.jsonrpc import INVALID_REQUEST, Json, error, id_of, part, result, session_update
from idleness_adapters.resident.protocol import Hello
from idleness_adapters.resident.seats import Seat

Chosen: TypeAlias = dict[Setting, Any]
_TERMS = "cwd", "mcpServers", "additionalDirectories"


def take_secrets(conversation: Conversation, hello: Hello, seat: Seat) -> None:
    """What was saved lacks them, and a client that returns brings them again."""
    setup = conversation.setup
    for method, params in hello.setup:
        if method != methods.INITIALIZE:
            setup.recall(method, params, seat.name)
        elif setup.greeting_is_partial and params.get("protocolVersion") == part(setup.greeting).get(
            "protocolVersion"
        ):
            setup.greeting, setup.greeting_is_partial = params, False
    for id, params in hello.sessions.items():
        if (session := conversation.sessions.get(id)) and (session.params_lost or len(session.params) == 1):
            session.params, session.params_lost = seat.inward(params, id), False


def answer_for(conversation: Conversation, message: Json, *, read_only: bool, shared: bool) -> Json | None:
    """The answer, if the agent is not to hear of this. Another client has a `shared` session open."""
    method, id, setup = message["method"], id_of(message), conversation.setup
    params, session = part(message, "params"), conversation.session_of(message)
    if method == methods.INITIALIZE and setup.greeting is not None:
        # The agent that runs now goes on with what the last client offered. The next gets this one's.
        if not read_only and params.get("protocolVersion") == setup.greeting.get("protocolVersion"):
            setup.greeting, setup.greeting_is_partial = params, False
        return result(id, setup.welcome)
    if method == methods.CLOSE and session and (shared or read_only):
        return result(id, {})
    if read_only and not (session and method in (methods.LOAD, methods.RESUME)):
        runs = any(each.stage is Stage.OPEN for each in conversation.sessions.values())
        if not (methods.is_read(method) and runs):
            refusal = "this ticket is readOnly: it may watch a session that another client has opened"
            return conversation.last_answer(message) or error(id, refusal, INVALID_REQUEST)
    if session and session.params_lost and method not in methods.OPENS and "prompt" in params:
        return error(id, "load or resume this session first: its parameters were not stored", INVALID_REQUEST)
    return None


def wants_history(request: Json) -> bool:
    return request["method"] == methods.LOAD or part(request, "params").get("replayFrom") is not None


def needs_agent(conversation: Conversation, session: SessionState, request: Json) -> bool:
    """Of a load or resume. Only the agent has the whole history, and only it can take up new terms."""
    ledger, params = conversation.monitor.sessions.get(session.id), part(request, "params")
    if ledger and (ledger.turn_open or ledger.leases):
        return False  # The terms wait for its next start.
    changed = session.stage is Stage.OPEN and may_change_terms(session, params)
    return changed or (wants_history(request) and session.has_history)


def may_change_terms(session: SessionState, params: Json) -> bool:
    differs = ((params.get(name) or None) != (session.params.get(name) or None) for name in _TERMS)
    return session.params_lost or any(differs)


def before_the_answer(conversation: Conversation, session: SessionState, request: Json) -> Iterator[Json]:
    """What ACP v2 has an agent send at the end of a resume."""
    if conversation.setup.version > 1:
        state = "running" if conversation.monitor.turn_open(session.id) else "idle"
        yield session_update(session.id, "state_update", state=state)
        if wants_history(request):
            yield session_update(session.id, "replay_complete")


def chosen_in(session: SessionState) -> Chosen:
    return session.choices.values | session.choices.owed


def owed_again(session: SessionState, chosen: Chosen) -> Json:
    """A reopen by the agent resets its mode. That is put back before the next prompt, and shown so now."""
    session.choices.owed = chosen
    if not session.choices.missing():
        session.choices.owed = {}
    return session.choices.as_result()
