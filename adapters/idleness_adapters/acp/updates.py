"""What a `session/update` says about work, in ACP v1 and v2 and in the extensions that agents share."""

from collections.abc import Callable, Iterator
from typing import Any

from idleness.signals import Opened, Output, Progressed, Released
from idleness_adapters.acp import unannounced
from idleness_adapters.acp.dialects import Dialect
from idleness_adapters.acp.jsonrpc import Json, part, session_update, text
from idleness_adapters.acp.redaction import Shape, opaque, word
from idleness_adapters.acp.track import SUBAGENT, ToolCall, Track, bounded

TOOL_CALL = "acp_tool_call"
BACKGROUND = "acp_background"
ASYNC_TASK = "acp_async_task"

SPEECH = frozenset(
    {
        *("agent_message_chunk", "agent_message", "agent_thought_chunk", "agent_thought"),
        *("plan", "plan_update", "compaction_update", "compaction_summary_chunk"),
    }
)
"""Real output. Usage, titles, commands and modes are not work, and nor is an unknown kind."""

_ENDED = ("completed", "failed", "cancelled")
_TASK_ENDED = (*_ENDED, "stopped", "killed", "disconnected")
_BACKGROUND: Shape = {"type": word, "terminalId": opaque, "toolCallId": opaque, "sessionId": opaque}

READS: Shape = {
    **dict.fromkeys(("sessionUpdate", "status", "stopReason"), word),
    **dict.fromkeys(("toolCallId", "terminalId", "asyncTaskId", "sessionId", "subagentSessionId"), opaque),
    "state": word,
    "background": _BACKGROUND,
}
READS_TOO: Shape = {"state": {"state": word}}
"""`state` is a word in most updates, and an object in `subagent_update`."""


class Updates:
    """Reads the updates of one session or subagent."""

    def __init__(
        self, track: Track, dialects: list[Dialect], adopt: "Callable[[str, Track], Updates]"
    ) -> None:
        """`adopt` gives the reader of a session, which it makes a track's subagent unless it is a root."""
        self.track, self.dialects, self._adopt = track, dialects, adopt
        self._calls: dict[str, ToolCall] = {}
        self._ended_in: dict[str, int] = {}
        """The turn in which each recent call ended."""
        self._prompts = 0
        self._promised = False
        """v2: a prompt was sent whose turn has not been seen to start."""
        self._running = False
        self._announced: tuple[str, str] | None = None
        """For a subagent: the session and the kind of the last lifecycle message that named it."""

    @property
    def named(self) -> type[Dialect]:
        """The dialect of the agent that this is."""
        return next((type(each) for each in self.dialects if each.named), Dialect)

    def prompt_sent(self, version: int) -> None:
        self._prompts += 1
        self._promised = version > 1
        self._turn(None)

    def prompt_answered(self, answer: Json) -> None:
        """In v1 that ends the turn. In v2 it only means "accepted"."""
        self._prompts -= 1
        stop_reason = text(part(answer, "result"), "stopReason")
        if "error" in answer or stop_reason:
            self._promised = False
        self._turn(stop_reason)

    def read(self, update: Json) -> None:
        kind = text(update, "sessionUpdate")
        if kind in SPEECH:
            if not self.track.turn_open:
                self._unprompted(update)
            if "_meta" in update or not self.track.spoke:
                self.track.spoke |= self.track.turn_open
                for dialect in self.dialects:
                    dialect.spoke(update)
            self.track.worked()
        elif kind in ("tool_call", "tool_call_update", "tool_call_content_chunk"):
            self._call(kind, update)
        elif kind in ("terminal_output_chunk", "terminal_update"):
            # Agents name a command's terminal after its call.
            if call := self._calls.get(text(update, "terminalId") or ""):
                self._printed(call)
        elif kind:
            self._lifecycle(kind, update)
            for dialect in self.dialects:
                dialect.update(kind, update)

    def endings(self, version: int) -> Iterator[Json]:
        """A final status for each thing that the client was told is running, as it was told."""
        id, status = self.track.id, "cancelled" if version > 1 else "failed"
        for call in (each for each in self._calls if each not in self._ended_in):
            yield session_update(id, "tool_call_update", toolCallId=call, status=status)
        for task in self.track.live(ASYNC_TASK):
            yield session_update(id, "async_task_state_update", asyncTaskId=task, state="stopped")
        if self._announced and id in self.track.root.live(SUBAGENT):
            parent, kind = self._announced
            if kind == "state_update":
                yield session_update(id, kind, state="idle")
            elif kind == "subagent_update":
                yield session_update(parent, kind, sessionId=id, state={"state": "idle"})
            else:
                yield session_update(parent, "subagent_state_update", subagentSessionId=id, state="cancelled")

    def _call(self, kind: str, update: Json) -> None:
        track, id, status = self.track, text(update, "toolCallId"), text(update, "status")
        if id is None:
            return track.malformed(TOOL_CALL)
        call, reused = self._calls.get(id), self._id_is_reused(kind, id, status)
        earlier = call if call and kind == "tool_call" and self._runs_from_earlier_turn(call) else None
        if call is None or reused or earlier:
            if track.replaying:
                return None
            is_new = reused or id not in self._ended_in
            if is_new and status and not track.turn_open and status not in _ENDED:
                self._unprompted(update)
            key = track.key(TOOL_CALL, (id, track.turns) if earlier else id)
            if reused:
                del self._ended_in[id]
                track.emit(Released(key, reusable=True))
            # One that is first heard of at its end may have begun at any time in the turn.
            since = track.turn_edge_at if status in _ENDED and track.turn_open else track.now
            call = self._calls[id] = ToolCall(
                id,
                key,
                track.within,
                track.root.id,
                track.turns,
                track.root.turn_edge_at,
                since,
                earlier=earlier,
            )
            if is_new:
                track.began(call)
            bounded(self._calls)
            track.emit(Opened(call.key, TOOL_CALL, within=call.within))
            if status and call.within:
                track.worked()
        elif status == "in_progress" and not call.running:
            track.emit(Progressed(call.key))
        elif status not in _ENDED:
            self._printed(call)
        call.running = call.running or status == "in_progress"
        unannounced.describe(track, call, update)
        for dialect in self.dialects:
            dialect.call(call, update, status)
        unannounced.note_mcp(track, call, text(update, "title"))
        if status in _ENDED:
            if id not in self._ended_in:
                if call.command and not call.mcp:
                    unannounced.note_shell(track, call, self.named, completed=status == "completed")
                if call.background and status == "completed":
                    unannounced.hold_background(track, call, self.named)
            self._end(call)

    def _end(self, call: ToolCall) -> None:
        track, call.until = self.track, self.track.now
        del self._calls[call.id]
        if call.earlier:
            self._calls[call.id] = call.earlier
        else:
            self._ended_in[call.id] = track.turns
            bounded(self._ended_in)
        track.emit(Released(call.key))
        if call.within:
            track.emit(Progressed(call.within))

    def _id_is_reused(self, kind: str, id: str, status: str | None) -> bool:
        """Some models number their calls afresh each time. Anything else about an ended call is just late."""
        if id not in self._ended_in or status in _ENDED:
            return False
        later_turn = self._ended_in[id] != self.track.turns
        return (later_turn or self.track.turn_open) if kind == "tool_call" else (later_turn and bool(status))

    def _runs_from_earlier_turn(self, call: ToolCall) -> bool:
        return call.turn != self.track.turns and call.id not in self._ended_in

    def _printed(self, call: ToolCall) -> None:
        self.track.emit(Output(call.key))
        # A turn that is only guessed must not be kept alive by a server that it left logging.
        if call.within and (self.track.marks_turns or self.track.root is not self.track):
            self.track.emit(Progressed(call.within))

    def _unprompted(self, update: Json) -> None:
        for dialect in self.dialects:
            dialect.unprompted(update)
        unannounced.guess_turn(self.track, update, self.named)

    def _lifecycle(self, kind: str, update: Json) -> None:
        track = self.track
        match kind:
            case "state_update":
                self._state(update)
            case "subagent_update":
                state = update.get("state")
                running = None if state is None else text(part(update, "state"), "state") != "idle"
                self._subagent(kind, text(update, "sessionId"), running)
            case "subagent_spawned" | "subagent_state_update":
                running = update.get("state") not in _TASK_ENDED
                self._subagent(kind, text(update, "subagentSessionId"), running)
            case "async_task_spawned" | "async_task_progress" | "async_task_state_update":
                task = text(update, "asyncTaskId")
                if task is None:
                    track.malformed(ASYNC_TASK)
                elif update.get("state") in _TASK_ENDED:
                    track.end(ASYNC_TASK, task)
                    if call := self._calls.get(text(update, "toolCallId") or ""):
                        self._end(call)  # It is the same work.
                elif kind == "async_task_progress":
                    track.progress(ASYNC_TASK, task)
                else:
                    track.open(ASYNC_TASK, task)
                    track.title(
                        track.key(ASYNC_TASK, task), text(update, "description") or text(update, "name")
                    )

    def _state(self, update: Json) -> None:
        track, state = self.track, text(update, "state")
        if update.get("background") is not None:
            listed = update["background"]
            track.replace(BACKGROUND, [_name(work) for work in listed] if isinstance(listed, list) else None)
        if state is None:
            return track.malformed("state")
        track.well_formed("state")
        if track.root is not track:
            return self._subagent("state_update", track.id, state != "idle")
        stop_reason = text(update, "stopReason")
        self._running = state != "idle"
        if self._running or stop_reason:
            self._promised = False
        self._turn(stop_reason)

    def _subagent(self, kind: str, id: str | None, running: bool | None) -> None:
        """`running` is None if the message does not say."""
        root = self.track.root
        if id is None:
            return root.malformed(SUBAGENT)
        child = self._adopt(id, self.track)
        if running or (running is None and not child._announced):
            root.open(SUBAGENT, id)
        elif running is not None:
            root.end(SUBAGENT, id)
            if child.track is not root and child.track.marks_turns:
                child.track.mark_turn(False)  # A cancelled one never says so itself.
        child._announced = self.track.id, kind

    def _turn(self, stop_reason: str | None) -> None:
        was_open, is_open = self.track.turn_open, self._prompts > 0 or self._promised or self._running
        self.track.set_turn(is_open)
        if was_open and not is_open:
            for call in [each for each in self._calls.values() if each.ends_with_turn]:
                self._end(call)
            for dialect in self.dialects:
                dialect.turn_ended(stop_reason)


def _name(work: Any) -> str | None:
    """An entry of v2's `background`. One of an unknown type still holds, under that type."""
    entry = part(work)
    id = text(entry, "terminalId") or text(entry, "toolCallId") or text(entry, "sessionId")
    return id or text(entry, "type")
