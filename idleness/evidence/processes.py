"""What the processes under an agent are to it, judged from one look at them.

| A process | Counts as | A sleep |
| --- | --- | --- |
| the agent's own, and its MCP and language servers | nothing | ends it |
| a *command*: started by a tool, and still tied to the agent | a lease | ends it once that lapses |
| *detached*: it has left the agent, and shares no pipe with it | nothing | leaves it alone |
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from idleness.durations import SECOND, Instant
from idleness.evidence.effort import Usage
from idleness.values import Value

SLACK = SECOND
"""A process may be born this long before its call is announced, or after it is said to have ended."""

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "fish")
_WORD = re.compile(r"[\w.+][\w.+-]*", re.ASCII)


@dataclass(frozen=True, slots=True)
class Process:
    pid: int
    session: int
    usage: Usage
    arguments: Sequence[str]
    stdio: Sequence[str | None] = (None, None, None)
    """The pipe, socket pair or terminal on each, by a name that both its ends share."""
    channels: Collection[str] = ()
    """Those on its other descriptors."""

    @property
    def parent(self) -> int:
        return self.usage.parent

    @property
    def program(self) -> str:
        """Never an argument, which may be a secret, even where a program has joined them to its name."""
        path = next(iter("".join(self.arguments[:1]).split()), "")
        return "".join(_WORD.findall(path.rpartition("/")[2])[:1])[:32] or "?"

    @property
    def is_shell(self) -> bool:
        return self.program in _SHELLS

    @property
    def awaits_commands(self) -> bool:
        """It is a shell that an agent keeps for all its calls. Only its children are work."""
        return self.is_shell and all(each.startswith("-") for each in self.arguments[1:])


Processes: TypeAlias = Mapping[int, Process]
"""By pid: all that a proxy's agents have started, and that still live."""


@dataclass(frozen=True)
class Detached(Value):
    """A process that a sleep leaves running."""

    pid: int
    program: str
    since: Instant


@dataclass(frozen=True, slots=True)
class ToolUse:
    """A call of a tool that can start a command."""

    session: str
    key: str
    since: Instant
    turn_began_at: Instant
    until: Instant | None
    """None while it is open, and so has a lease of its own."""
    text: str | None
    """The command that it was given, if the agent shows that."""
    executes: bool
    """The agent says that it runs a command."""
    guess: str | None = None
    """The key of a lease on its background work, whose end nothing else would show."""

    @property
    def earliest(self) -> Instant:
        return max(self.since - SLACK, self.turn_began_at)


def tied_to(agent: int, processes: Processes) -> set[int]:
    """The agent, and all that has not left it or still shares a pipe with it. The rest are detached."""
    children = _children(processes)
    tied: set[int] = set()
    shared: set[str | None] = set()
    joining = [agent]
    while joining:
        for process in _family(joining, processes, children):
            tied.add(process.pid)
            shared.update(process.channels, filter(None, process.stdio))
        joining = [
            each.pid
            for each in _heads(processes, tied)
            if not shared.isdisjoint(each.stdio) or _is_tool_shell(each, processes.get(each.parent))
        ]
    return tied


def left_by(
    was_tied: Collection[int], was_detached: Collection[int], processes: Processes, session: int
) -> set[int]:
    """The same once the agent has died, which orphans everything. `session` was its own.

    What has been judged stays so. A new process had left if it is in another session, and its output goes to
    no pipe.
    """

    def is_tied(process: Process) -> bool:
        if process.pid in was_tied or process.pid in was_detached:
            return process.pid in was_tied
        parent = processes.get(process.parent)
        if parent and (parent.session == process.session or parent.pid not in tied):
            return parent.pid in tied
        return process.session == session or any(process.stdio[1:])

    tied: set[int] = set()
    for process in eldest_first(processes):
        if is_tied(process):
            tied.add(process.pid)
    return tied


def detached(processes: Processes, tied: Collection[int]) -> tuple[Detached, ...]:
    """The first process of each detached family."""
    return tuple(Detached(each.pid, each.program, each.usage.born_at) for each in _heads(processes, tied))


def commands(
    processes: Processes, tied: Collection[int], uses: Sequence[ToolUse], known: Mapping[int, ToolUse]
) -> dict[int, ToolUse]:
    """Which use of a tool each command came from. `known` is the last answer, less the processes now gone."""
    found: dict[int, ToolUse] = {}
    serving: set[int] = set()
    for process in eldest_first(processes):
        parent = processes.get(process.parent)
        if process.pid not in tied:
            continue
        if use := known.get(process.pid) or found.get(process.parent):
            found[process.pid] = use
            continue
        if parent and _serves(process, parent, parent.pid in serving):
            serving.add(process.pid)
        if not process.awaits_commands and (use := _started_by(process, uses, process.pid in serving)):
            found[process.pid] = use
    return found


def program_of(command: Sequence[Process]) -> str:
    """What a person would call it: its first process that is no shell."""
    return min(command, key=lambda each: (each.is_shell, each.usage.born_at, each.pid)).program


def _is_tool_shell(process: Process, parent: Process | None) -> bool:
    """A shell that redirects a command's input keeps its own on another descriptor, as Claude's tasks do.

    Any other program that holds a pipe there may only have inherited it.
    """
    if parent is None or parent.is_shell or not (process.is_shell and "-c" in process.arguments):
        return False
    return any(each in parent.channels for each in process.channels)


def _serves(process: Process, parent: Process, parent_serves: bool) -> bool:
    """Whether the agent can send it requests, as it does to an MCP or language server, even through a
    wrapper.
    """
    stdin = process.stdio[0]
    inherited = stdin == parent.stdio[0] and parent_serves and not parent.awaits_commands
    return stdin is not None and (stdin in parent.channels or inherited)


def _started_by(process: Process, uses: Sequence[ToolUse], serves: bool) -> ToolUse | None:
    """Some tools keep a command's input open too, so one that serves counts if its call names it."""
    born_at = process.usage.born_at
    then = [
        use for use in uses if use.earliest <= born_at and (use.until is None or born_at <= use.until + SLACK)
    ]
    if not then:
        return None
    words = {word for each in process.arguments for word in _WORD.findall(each.rpartition("/")[2])}
    named = [use for use in then if not words.isdisjoint(_WORD.findall(use.text or ""))]
    possible = named or [use for use in then if not serves or (use.executes and use.text is None)]
    # The latest that had begun, so that one turn's leftovers are not put down to the next.
    return max(possible, key=lambda use: (use.since <= born_at, use.since), default=None)


def _children(processes: Processes) -> dict[int, list[Process]]:
    children: dict[int, list[Process]] = {}
    for process in processes.values():
        children.setdefault(process.parent, []).append(process)
    return children


def _family(
    pids: Sequence[int], processes: Processes, children: Mapping[int, list[Process]]
) -> Iterator[Process]:
    """These, and their descendants short of any that leads a session of its own."""
    waiting = [processes[pid] for pid in pids]
    while waiting:
        yield (process := waiting.pop())
        waiting += (each for each in children.get(process.pid, ()) if each.session != each.pid)


def _heads(processes: Processes, tied: Collection[int]) -> Iterator[Process]:
    """Those that are not tied, and are orphans or the children of one that is."""
    for process in processes.values():
        if process.pid not in tied and (process.parent in tied or process.parent not in processes):
            yield process


def eldest_first(processes: Processes) -> Iterator[Process]:
    """Each after its parent."""
    children = _children(processes)
    waiting = [each for each in processes.values() if each.parent not in processes]
    while waiting:
        yield (process := waiting.pop())
        waiting += children.get(process.pid, ())
