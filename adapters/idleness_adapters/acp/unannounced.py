"""The net under every agent: work that the protocol does not announce, read from what many agents send.

Nothing here has a visible end, so each lease holds to the ceiling unless other evidence ends it.
"""

from typing import Any

from idleness.durations import SECOND
from idleness.evidence.roles import SLACK, Origin, Purpose
from idleness.evidence.shell import Change, change_by
from idleness.signals import Opened, Settling
from idleness.values import digest
from idleness_adapters.acp.dialects import Dialect
from idleness_adapters.acp.jsonrpc import Json, part, text
from idleness_adapters.acp.redaction import OTHER, Shape, one_of, scalar
from idleness_adapters.acp.track import ToolCall, Track

MARKED = "acp_marked_background"
TRAILS = SECOND
"""An update may trail the answer that it belongs to by this long."""

_MARKS = ("run_in_background", "is_background", "background")
_COMMANDS = ("command", "cmd", "commands")
_LONGEST = 4096
_ON_FILES = ("read", "edit", "delete", "move", "search", "think", "fetch", "switch_mode")


def _is_there(value: Any) -> Any:
    return OTHER if value else ""


READS: Shape = {
    "rawInput": dict.fromkeys(_MARKS, scalar),
    "rawOutput": {"status": one_of("background"), "metadata": {"background": scalar}},
    "content": {"text": _is_there},
}


def describe(track: Track, call: ToolCall, update: Json) -> None:
    """Gather what each of a call's updates says of it."""
    call.kind, call.title = text(update, "kind") or call.kind, text(update, "title") or call.title
    if given := part(update, "rawInput"):
        command = next((given[name] for name in _COMMANDS if given.get(name)), None)
        words = command if isinstance(command, list) else [command]
        line = " ".join(each for each in words if isinstance(each, str))
        if len(line) > _LONGEST:
            call.shell_change = change_by(line)
        call.command = line[:_LONGEST] or call.command
        call.background |= any(given.get(mark) is True for mark in _MARKS)
    if output := part(update, "rawOutput"):
        call.background |= (
            output.get("status") == "background" or part(output, "metadata").get("background") is True
        )
    track.title(call.key, call.command or call.title)


def note_mcp(track: Track, call: ToolCall, title: str | None) -> None:
    """A server that has been called may hold state."""
    unsaved = track.root.unsaved
    if title and title != call.command:
        call.mcp |= unsaved.is_mcp(title)
    unsaved.used_mcp |= call.mcp


def note_shell(track: Track, call: ToolCall, dialect: type[Dialect], *, completed: bool) -> None:
    """What a command that has ended leaves in a shell which the agent keeps."""
    if dialect.shell_keeps_folder or dialect.shell_keeps_variables:
        change = call.shell_change or change_by(call.command or "")
        moves = change.moves if dialect.shell_keeps_folder else ()
        surely = completed and not (call.background or call.within)
        track.root.unsaved.ran(Change(moves, change.sets and dialect.shell_keeps_variables), surely=surely)


def hold_background(track: Track, call: ToolCall, dialect: type[Dialect]) -> None:
    """A call that is marked has completed, which means only that its work has begun."""
    if not dialect.follows_tasks:
        key = digest(MARKED, call.key, call.since)
        track.emit(Opened(key, dialect.marked_source or MARKED, end_visible=False))
        track.title(key, call.command or call.title)
        call.guess = key if call.command and not dialect.mute_turns else None


def guess_turn(track: Track, update: Json, dialect: type[Dialect]) -> None:
    """The agent spoke, called a tool or asked for permission, outside any turn that we know of."""
    speech = "content" in update and "toolCallId" not in update
    if dialect.knows_turns or (speech and (_says_nothing(update) or track.now < track.answering_until)):
        return
    # Just after a turn it is probably that turn's tail. If not, more will follow, so wait a little for that.
    if track.now < track.turn_edge_at + TRAILS and (speech or not track.spoke):
        if speech and not track.marks_turns:
            track.spoke = True
            track.emit(Settling())
        return
    track.guess_turn(True, end_visible=False)


def _says_nothing(update: Json) -> bool:
    return part(update, "content").get("text") == ""


def as_origin(call: ToolCall) -> Origin:
    if call.mcp:
        purpose = Purpose.MCP
    elif call.kind in _ON_FILES:
        purpose = Purpose.FILES
    else:
        purpose = Purpose.COMMAND if call.command or call.kind == "execute" else Purpose.OTHER
    earliest = max(call.since - SLACK, call.turn_began_at)
    command = None if purpose is Purpose.FILES else call.command
    return Origin(
        call.session,
        call.key,
        purpose,
        earliest,
        call.since,
        call.until,
        command,
        call.background,
        call.guess,
    )
