"""Putting into words what the end of an agent, or of one of its sessions, takes with it.

Each sentence comes in two forms. The client and the model hear commands and folders. What is stored names
only programs, since a command can hold a secret.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from idleness.durations import Instant
from idleness.evidence.jobs import Job, Jobs
from idleness.evidence.leases import Lease
from idleness.evidence.ledger import SETTLING, TURN
from idleness.evidence.roles import SLACK, Origin, Purpose
from idleness.losses import Loss
from idleness.signals import WorkKind
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.conversation.sessions import SessionState
from idleness_adapters.acp.jsonrpc import text
from idleness_adapters.acp.track import OWN_TURN
from idleness_adapters.text import sentences

_LONGEST = 120
_FORGOTTEN = {
    Loss.PERMISSION: 'The agent was restarted, and has forgotten each permission answered "always".',
    Loss.MCP_STATE: "Its MCP servers were restarted, and have lost whatever they held in memory.",
    Loss.SHELL: "Its shell was restarted in the session's own folder, with none of the variables set since.",
}


class Words(NamedTuple):
    told: str
    stored: str


def state_of(conversation: Conversation, jobs: Jobs, session: SessionState) -> list[Loss]:
    """What it keeps only in the agent's processes, other than work."""
    losses = conversation.monitor.observer.unsaved(session.id).losses
    others = {
        Loss.PERMISSION: session.standing_answers,
        Loss.MCP_STATE: session.id in jobs.asked_helpers
        and not conversation.monitor.observer.dialect.marks_mcp,
        Loss.SHELL: jobs.roles.shells
        and jobs.shell_has_left({text(each.params, "cwd") for each in conversation.sessions.values()}),
    }
    return [loss for loss, applies in others.items() if applies or loss in losses]


def lost_by(
    event: str,
    conversation: Conversation,
    jobs: Jobs,
    session: SessionState,
    now: Instant,
    *,
    unanswered: bool,
) -> Iterator[Words]:
    """With `unanswered` no client gets an error for the open turn, so that is named too."""
    ended = [*_work(conversation, jobs, session.id, now)]
    if unanswered and conversation.monitor.turn_open(session.id):
        ended.insert(0, Words(sentences.source(TURN), sentences.source(TURN)))
    if ended:
        lead = f"{event[0].upper()}{event[1:]}, which ended"
        yield Words(*(f"{lead} {_counted(each)}." for each in zip(*ended, strict=True)))
    unsaved = conversation.monitor.observer.unsaved(session.id)
    for loss in state_of(conversation, jobs, session):
        moved = loss is Loss.SHELL and unsaved.folder not in (None, unsaved.home)
        where = f" It is in {_quoted(unsaved.home)}, and no longer in {_quoted(unsaved.folder or '')}."
        yield Words(_FORGOTTEN[loss] + where * moved, _FORGOTTEN[loss])


def _work(conversation: Conversation, jobs: Jobs, id: str, now: Instant) -> Iterator[Words]:
    monitor, policy = conversation.monitor, conversation.monitor.policy
    leases = monitor.sessions[id].leases if id in monitor.sessions else {}
    if not leases:
        return

    def named(lease: Lease, title: str | None) -> Words:
        lapse = lease.lapse(now, policy)
        why = f" ({sentences.bound(lapse.bound)})" if lapse else ""
        plain = sentences.work(lease.source, program=lease.program)
        return Words((_quoted(title) if title else plain) + why, plain + why)

    # Where the processes have been seen since a call began, they say whether it still runs.
    calls = (each for each in monitor.observer.calls() if each.purpose in (Purpose.COMMAND, Purpose.FILES))
    seen = [each for each in calls if each.since + SLACK < jobs.latest.at]
    keys, titles = {each.key for each in seen}, {each.text for each in seen if each.text}
    origins: set[Origin] = set()
    for key, job in jobs.running.items():
        keys.add(job.origin.key)
        if key in leases and job.origin not in origins:  # One command can be both a job and a server.
            origins.add(job.origin)
            titles.add(_title(job))
            yield named(leases[key], _title(job))
    for key, lease in leases.items():
        title = monitor.observer.titles.get(key)
        # A turn that was only guessed at, and has long been silent, was most likely over.
        guessed = lease.source == OWN_TURN and not (lease.end_visible or lease.is_live(now, policy))
        over = guessed or lease.source == SETTLING or lease.released_at(now, policy)
        if not (over or key in keys or title in titles or lease.kind in (WorkKind.JOB, WorkKind.SERVER)):
            titles.update(filter(None, [title]))
            yield named(lease, title)


def _title(job: Job) -> str:
    return job.origin.text or " ".join(job.processes[0].arguments)


def _counted(names: tuple[str, ...]) -> str:
    return ", ".join(name + f" x{count}" * (count > 1) for name, count in Counter(names).items())


def _quoted(title: str) -> str:
    """One line of code in Markdown, whatever it holds."""
    line = "".join(filter(str.isprintable, " ".join(title.replace("`", "'").split())))
    return f"`{line if len(line) <= _LONGEST else line[: _LONGEST - 1] + '…'}`"
