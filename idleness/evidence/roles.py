"""Which of an agent's processes are its work, and which only serve it.

A *job* is a process that was born while a session was at work, with all its descendants. It needs no tool
call, since some agents send none. A *helper* is what the agent starts for its own use, at any time: an MCP
server, a language server, a shell for all its calls. In doubt a process is a job, because a helper that is
taken for one only costs memory.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from idleness.durations import SECOND, Instant
from idleness.evidence.effort import TICK
from idleness.evidence.processes import Process, Survey, eldest_first, line_of, words_in

SLACK = SECOND
"""A process may be born this long before its call is announced, or after it is said to have ended."""


class Purpose(Enum):
    """Where several could have started a process, the last listed is the likeliest."""

    TURN = auto()
    FILES = auto()
    """A call that reads, edits or searches, as starts a language server."""
    OTHER = auto()
    MCP = auto()
    COMMAND = auto()
    TERMINAL = auto()
    """One that a person is connected to."""


@dataclass(frozen=True, slots=True)
class Origin:
    """A tool call, or a whole stretch of work, to which processes can be put down."""

    session: str
    key: str
    purpose: Purpose
    earliest: Instant
    since: Instant
    until: Instant | None
    """None while it is open."""
    text: str | None = None
    """The command that it was given, if the agent shows that."""
    background: bool = False
    """The agent says that its work goes on after it."""
    guess: str | None = None
    """The key of a lease on that work, whose end nothing else would show."""

    def covers(self, since: Instant, until: Instant) -> bool:
        slack = TICK if self.purpose is Purpose.TURN else SLACK
        return self.earliest <= until and (self.until is None or since <= self.until + slack)


@dataclass(slots=True)
class Roles:
    """By pid."""

    jobs: dict[int, Origin] = field(default_factory=dict)
    own: set[int] = field(default_factory=set)
    """The agent, and its own programs."""
    spoken_to: set[int] = field(default_factory=set)
    """The helpers to which it sends requests."""
    shells: set[int] = field(default_factory=set)


def roles_in(
    survey: Survey, origins: Sequence[Origin], known: Mapping[int, Origin], own_programs: tuple[str, ...] = ()
) -> Roles:
    """`known` are the jobs of the last look that still live. `own_programs` are the starts of names."""
    roles, processes = Roles(own={survey.agent}), survey.processes
    awaited = {each.stdio[0] for each in processes.values() if each.awaits_input}
    announces = any(each.purpose is not Purpose.TURN for each in origins)
    agents_input = survey.agent in processes and processes[survey.agent].stdio[0]

    for process in eldest_first(processes):
        pid, parent, stdin = process.pid, processes.get(process.parent), process.stdio[0]
        born_at = process.usage.born_at
        if pid == survey.agent:
            continue
        if process.parent in roles.jobs and (pid in survey.tied or process.session != pid):
            roles.jobs[pid] = roles.jobs[process.parent]
            continue
        then = [known[pid]] if pid in known else [each for each in origins if each.covers(born_at, born_at)]
        if pid not in survey.tied:
            # It only looks detached if the agent says that it has a task running, and will end it at a stop.
            tasks = [each for each in then if each.text and (each.until is None or each.background)]
            if process.parent in survey.tied and (named := _naming(process.arguments, tasks)):
                roles.jobs[pid] = _likeliest(named, process)
            continue
        if process.awaits_commands and not (parent and parent.arguments == process.arguments):
            roles.shells.add(pid)
            continue

        wrapped = bool(parent and parent.pid in roles.spoken_to and stdin == parent.stdio[0])
        fed = bool(parent and stdin in parent.channels)
        serves = wrapped or (fed and stdin in awaited and not (process.listens or process.runs_a_script))
        # Interpreters' names prove little, so one that serves must be named by its last word.
        if named := _naming(process.arguments[-1:] if serves else process.arguments, then):
            roles.jobs[pid] = _likeliest(named, process)
        elif process.program.startswith(own_programs) or (stdin == agents_input and not then):
            roles.own.add(pid)
        elif then and not serves and (pid in known or _is_a_command(process, then, fed and announces)):
            roles.jobs[pid] = _likeliest(then, process)
        elif wrapped or fed:
            roles.spoken_to.add(pid)
    return roles


def serving(job: Collection[Process]) -> set[int]:
    """The part of a job that is a server: each listener, what runs it or is run by it, and what reads it."""
    parents = {each.pid: each.parent for each in job}
    listeners = {each.pid for each in job if each.listens}
    if not listeners:
        return listeners
    lines = {pid: line_of(pid, parents) for pid in parents}
    part = {pid for pid in parents if lines[pid] & listeners}.union(*(lines[pid] for pid in listeners))
    while True:
        # A terminal is both their input and their output, and makes no pipeline.
        outputs = {each.stdio[1] for each in job if each.pid in part and each.stdio[1] != each.stdio[0]}
        readers = {each.pid for each in job if each.stdio[0] and each.stdio[0] in outputs} - part
        if not readers:
            return part
        part |= readers


def _is_a_command(process: Process, then: Sequence[Origin], may_be_a_helper: bool) -> bool:
    """Of one that no call names."""
    if process.runs_a_script or process.session == process.pid:
        return True  # That is how agents start commands.
    commands = [each for each in then if each.purpose is Purpose.COMMAND]
    if may_be_a_helper:
        return any(each.text is None for each in commands)
    return max(each.purpose.value for each in then) != Purpose.FILES.value


def _naming(arguments: Sequence[str], origins: Sequence[Origin]) -> list[Origin]:
    words = {word for each in arguments for word in words_in(each.rpartition("/")[2])} if origins else set()
    return [each for each in origins if each.text and not words.isdisjoint(words_in(each.text))]


def _likeliest(origins: Sequence[Origin], process: Process) -> Origin:
    """The latest that had begun, so that one turn's leftovers are not put down to the next."""
    born_at = process.usage.born_at
    return max(origins, key=lambda each: (each.purpose.value, each.since <= born_at, each.since))
