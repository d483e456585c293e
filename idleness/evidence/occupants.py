"""What runs in a workspace beside its agents, and which of that is somebody's work.

What the workspace starts by itself, it starts again after a stop, so that holds nothing and is no loss. The
rest came in by an exec, a login or a terminal, or was left by an agent. In doubt a process is work.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from idleness.durations import MINUTE, SECOND, Instant
from idleness.evidence.expected import Expected, accounted_for
from idleness.evidence.processes import Process, Processes, Survey, eldest_first, line_of
from idleness.evidence.roles import Origin, Purpose, Roles
from idleness.losses import Loss

SESSION = "(workspace)"
"""Under which it is recorded. No client can name it."""
START_UP = MINUTE
"""An entrypoint has started its daemons by then."""
BRIEF = 2 * SECOND
"""A command with no terminal that ends sooner is no work, such as a monitor's probe."""
PATIENCE = 2 * BRIEF
"""How long a sleep waits for a moment at which no command is that young."""

_INIT = 1
_DAEMONS = re.compile(
    r"crond?|anacron|atd|runsv(dir)?|supervisord|r?syslog(d|-ng)|agetty|s6-.*|systemd(-.*)?"
)
_MULTIPLEXERS = ("tmux", "screen", "SCREEN", "zellij", "dtach", "abduco")
_LOGINS = ("sshd", "sshd-session", "sshd-auth", "dropbear")
_CONDUITS = (*_MULTIPLEXERS, *_LOGINS, "ssh-agent", "gpg-agent", "login", "conmon")
"""They only carry a person's work."""


@dataclass(slots=True)
class Occupants:
    roles: Roles = field(default_factory=Roles)
    """Its `shells` are people's, at their prompts."""
    undecided: set[int] = field(default_factory=set)
    """Younger than `BRIEF`."""

    @property
    def losses(self) -> tuple[Loss, ...]:
        """Beside the jobs and servers, which have leases."""
        return (Loss.SHELL,) if self.roles.shells else ()


def occupants_in(
    survey: Survey, looks: Collection[int], left: Collection[int], expected: Expected
) -> Occupants:
    """`survey.agent` is the resident, and `survey.tied` what its agents answer for.

    `left` have left those agents. `looks` are the processes by which we ourselves come in.
    """
    processes, found = survey.processes, Occupants()
    parents = {pid: each.parent for pid, each in processes.items()}
    ours = {pid for look in looks for pid in line_of(look, parents)} - {_INIT}
    theirs = [each for each in _brought_in(survey, left) if each.pid not in ours]
    arrivals = [each for each in theirs if _has_come_in_with_no_terminal(each, processes)]
    excused = accounted_for(arrivals, processes, expected)
    scripts = {each.pid: each for each in theirs if each.awaits_commands}

    def began_at(command: Process) -> Instant:
        """A script that is piped to a shell is one piece of work, however short its steps."""
        return scripts.get(command.parent, command).usage.born_at

    for each in (each for each in theirs if each.pid not in excused):
        if each.awaits_commands and each.terminal:
            found.roles.shells.add(each.pid)
        if each.awaits_commands or each.program in _CONDUITS:
            if _is_connected(each, processes):
                found.roles.jobs[each.pid] = _origin(each, Purpose.TERMINAL)
        elif not each.terminal and survey.at - began_at(each) < BRIEF:
            found.undecided.add(each.pid)
        else:
            found.roles.jobs[each.pid] = _origin(each, Purpose.COMMAND)
    return found


def _origin(process: Process, purpose: Purpose) -> Origin:
    return Origin(SESSION, f"{purpose.name} {process.session}", purpose, 0, 0, None)


def _brought_in(survey: Survey, left: Collection[int]) -> Iterator[Process]:
    """All that neither the workspace itself nor the resident accounts for."""
    processes, init = survey.processes, survey.processes.get(_INIT)
    serving = {pid for each in processes.values() if each.listens for pid in (each.pid, each.parent)}
    resident, people = {survey.agent}, set()
    for each in eldest_first(processes):
        parent = processes.get(each.parent)
        if (
            each.pid in resident
            or each.pid in survey.tied
            or (each.parent in resident and each.pid not in left)
        ):
            resident.add(each.pid)
        elif each is init:  # It is a person's under `docker run -it`.
            if each.typed_at or (each.terminal and each.awaits_commands):
                people.add(each.pid)
            yield from [each] * bool(each.typed_at)
        elif (
            each.parent in people
            or each.pid in left
            or not _is_a_service(each, parent, init, each.pid in serving)
        ):
            people.add(each.pid)
            yield each


def _is_a_service(process: Process, parent: Process | None, init: Process | None, serves: bool) -> bool:
    """Of one whose parent, if it has one, is a service."""
    if init is None or process.terminal not in (None, init.terminal):
        return False
    is_early = process.usage.born_at - init.usage.born_at < START_UP
    if parent is None:  # An exec, unless the containers of a pod see each other.
        return process.program == "kthreadd" or (init.program == "pause" and is_early)
    if parent.program in _LOGINS and (parent is not init or process.program in _LOGINS):
        return process.program in _LOGINS and process.session == parent.session
    if parent is not init or process.session == init.session or process.is_a_unit:
        return True
    # It may be init's own child, or anybody's orphan.
    if process.from_outside:
        return False
    if _DAEMONS.fullmatch(process.program) or (is_early and init.program == "dumb-init"):
        return True
    is_a_daemon = (
        process.session == process.pid or process.folder == "/"
    )  # What `command &` leaves is neither.
    return is_early and is_a_daemon and (serves or process.is_anothers)


def _has_come_in_with_no_terminal(process: Process, processes: Processes) -> bool:
    parent = processes.get(process.parent)
    came_in = parent is None or parent.program in _LOGINS
    return came_in and not (process.terminal or process.program in _LOGINS)


def _is_connected(process: Process, processes: Processes) -> bool:
    """Whether it leads a terminal that is no pane. A pane's person shows by the terminal of their client."""
    parent = processes.get(process.parent)
    in_a_pane = parent is not None and parent.program in _MULTIPLEXERS
    return bool(process.terminal) and process.session == process.pid and not in_a_pane
