"""One look at the processes under an agent, and which of them are still its own.

A process is *tied* to the agent while it has not left it, or shares a pipe with it. A sleep freezes or ends
those. The rest are *detached*, and are left alone.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from idleness.durations import Duration, Instant
from idleness.evidence.effort import Usage
from idleness.values import Value

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "fish")
_GO_BETWEENS = (
    *("docker", "docker-compose", "podman", "podman-compose", "nerdctl", "devcontainer"),
    *("kubectl", "oc", "ssh", "lxc", "incus"),
)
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
    listens: bool = False
    awaits_input: bool = False
    """It has been seen to wait on its standard input."""
    folder: str | None = None
    """Only of the agent, of a shell that awaits commands, and of a child of a workspace's init."""

    # The rest is only in a survey of a whole workspace.
    terminal: str | None = None
    typed_at: Instant | None = None
    """When its terminal last had input, if it ever has."""
    is_anothers: bool = False
    """Its user is not ours, and we may not see what it has open."""
    is_a_unit: bool = False
    """systemd has started it."""
    from_outside: bool = False
    """Its environment is that of an agent's command, a login or a terminal."""

    @property
    def parent(self) -> int:
        return self.usage.parent

    @property
    def program(self) -> str:
        return program_in(self.arguments)

    @property
    def is_shell(self) -> bool:
        return self.program in _SHELLS

    @property
    def runs_a_script(self) -> bool:
        """As with `sh -c` or `bash -lc`."""
        return self.is_shell and any(re.fullmatch(r"-[a-z]*c[a-z]*", each) for each in self.arguments[1:])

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
class Survey:
    at: Instant
    agent: int
    processes: Processes
    tied: Collection[int]
    spared: tuple[Detached, ...] = ()
    """What a sleep would leave running."""
    cost: Duration = 0
    """Of CPU."""

    @property
    def go_between(self) -> str | None:
        """The program that passes the agent's input on to somewhere else, if a script has started one."""
        agent = self.processes.get(self.agent)
        same = (each for each in self.processes.values() if agent and each.stdio[:2] == agent.stdio[:2])
        readers = (each for each in same if each.stdio[0] or each is agent)
        return next(filter(None, (go_between(each.arguments) for each in readers)), None)


def program_in(arguments: Sequence[str]) -> str:
    """Never an argument, which may be a secret, even where a program has joined them to its name."""
    path = next(iter("".join(arguments[:1]).split()), "")
    return "".join(words_in(path.rpartition("/")[2])[:1])[:32] or "?"


def words_in(text: str) -> list[str]:
    return _WORD.findall(text)


def go_between(command: Sequence[str]) -> str | None:
    """Its program, if that only leads to an agent which runs elsewhere."""
    program = program_in(command)
    return program if program in _GO_BETWEENS else None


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


def _is_tool_shell(process: Process, parent: Process | None) -> bool:
    """A shell that redirects a command's input keeps its own on another descriptor, as Claude's tasks do.

    Any other program that holds a pipe there may only have inherited it.
    """
    if parent is None or parent.is_shell or not process.runs_a_script:
        return False
    return any(each in parent.channels for each in process.channels)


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


def line_of(pid: int, parents: Mapping[int, int]) -> set[int]:
    """It and its ancestors, as far as they are known."""
    line = set()
    while pid in parents and pid not in line:
        line.add(pid)
        pid = parents[pid]
    return line


def eldest_first(processes: Processes) -> Iterator[Process]:
    """Each after its parent."""
    children = _children(processes)
    waiting = [each for each in processes.values() if each.parent not in processes]
    while waiting:
        yield (process := waiting.pop())
        waiting += children.get(process.pid, ())
