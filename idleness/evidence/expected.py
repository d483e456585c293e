"""Processes that come into a workspace from outside, and that its service can account for."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

from idleness.durations import SECOND, Instant
from idleness.evidence.processes import Process, Processes, eldest_first
from idleness.values import Value

_BETWEEN_COMMANDS = re.compile(r"^\S*sh -\w*c |\d?[<>]|[;&|]")
_TO_LAUNCH = 10 * SECOND
"""A proxy's agent may be born this long after the proxy has spoken, since an exec or a login takes time."""


@dataclass(frozen=True)
class Expected(Value):
    checks: tuple[str, ...] = ()
    """The command of each of its engine's health checks."""
    proxies: tuple[Instant, ...] = ()
    """When each proxy outside it, such as an `idleness run --server`, last reported on it."""


def accounted_for(arrivals: Collection[Process], processes: Processes, expected: Expected) -> set[int]:
    """Of the `arrivals`, which an exec or a login with no terminal began, and of their descendants."""
    whole = {each.pid for each in arrivals if any(_runs(each, check) for check in expected.checks)}
    fed = [each for each in arrivals if each.stdio[0] and each.pid not in whole]
    proxies = [each for each in processes.values() if _is_a_proxy(each)]
    if proxies:  # What reports is in here itself. It sees its own descendants, and no arrival is its agent.
        whole |= {each.pid for each in proxies if expected.proxies}
        fed = [each for each in fed if any(each.stdio[0] == proxy.stdio[0] for proxy in proxies)]
    agents = {each.pid: each for each in _agents_among(fed, expected.proxies)}
    for each in eldest_first(processes):
        if each.parent in whole:
            whole.add(each.pid)
        elif (parent := agents.get(each.parent)) and not _is_a_command(each, parent):
            agents[each.pid] = each
    return whole | agents.keys()


def _runs(process: Process, check: str) -> bool:
    """A script has its interpreter before it, and a shell may have become the last command of its line."""
    arguments = process.arguments
    has_an_interpreter = "/" in "".join(arguments[1:2])
    forms = (
        arguments,
        arguments[1:] if has_an_interpreter else arguments,
        arguments[-1:] if process.runs_a_script else arguments,
    )
    commands = [_plain(each) for each in (check, *_BETWEEN_COMMANDS.split(check))]
    return any(_plain(" ".join(each)) in commands for each in forms)


def _plain(command: str) -> list[str]:
    return [word.strip("'\"").rpartition("/")[2] for word in command.split()]


def _is_a_proxy(process: Process) -> bool:
    words = pairwise(_plain(" ".join(process.arguments[:4])))
    return any(each in (("idleness", "run"), ("idleness_adapters", "run")) for each in words)


def _agents_among(fed: Collection[Process], proxies: Collection[Instant]) -> Collection[Process]:
    """An agent was there when its proxy last spoke. If more fit than there are proxies, all are in doubt."""
    fitting = [each for each in fed if any(each.usage.born_at <= at + _TO_LAUNCH for at in proxies)]
    first_born_at = min((each.usage.born_at for each in fitting), default=0)
    return fitting if len(fitting) <= sum(first_born_at <= at + _TO_LAUNCH for at in proxies) else ()


def _is_a_command(process: Process, parent: Process) -> bool:
    """And no helper. The proxy cannot see it, so it must hold the workspace by itself."""
    is_wrapped = process.stdio[0] is not None and process.stdio[0] == parent.stdio[0]
    if is_wrapped or process.awaits_input or process.awaits_commands:
        return False
    return parent.awaits_commands or process.runs_a_script or process.session == process.pid
