"""Telling the user what a stop or a crash has ended. Only the client hears the commands: none is stored."""

from collections import Counter
from collections.abc import Collection

from idleness.durations import Instant
from idleness.evidence.jobs import Command
from idleness.evidence.ledger import SETTLING
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.track import OWN_TURN
from idleness_adapters.text import sentences

_LONGEST = 120


def tell_of_ended_work(
    conversation: Conversation, commands: Collection[Command], event: str, now: Instant
) -> None:
    """Have each session's next turn say what was still running when `event` happened."""
    monitor, policy = conversation.monitor, conversation.monitor.policy
    titles = monitor.observer.titles | {
        key: _title(each) for each in commands for key in (each.key, each.use.key)
    }
    for id, session in conversation.sessions.items():
        ended: dict[object, str] = {}
        for key, lease in monitor.sessions[id].leases.items() if id in monitor.sessions else ():
            # A turn that was only guessed at, and has long been silent, was most likely over.
            guessed = lease.source == OWN_TURN and not (lease.end_visible or lease.is_live(now, policy))
            if not (guessed or lease.source == SETTLING or lease.released_at(now, policy)):
                what = _quoted(titles[key]) if key in titles else sentences.source(lease.source)
                lapse = lease.lapse(now, policy)
                ended.setdefault(
                    titles.get(key, key), what + (f" ({sentences.bound(lapse.bound)})" if lapse else "")
                )
        for title in (_title(each) for each in commands if each.use.session == id):
            ended.setdefault(title, _quoted(title))
        if ended:
            counted = (what + f" x{count}" * (count > 1) for what, count in Counter(ended.values()).items())
            session.tell(f"{event[0].upper()}{event[1:]}, which ended {', '.join(counted)}.")


def tell_of_frozen_timers(conversation: Conversation) -> None:
    """One whose time is not known has no alarm."""
    for id, session in conversation.sessions.items():
        leases = ledger.leases.values() if (ledger := conversation.monitor.sessions.get(id)) else ()
        if any(lease.source.endswith("_timer") and lease.rings_at is None for lease in leases):
            session.tell("The agent was frozen, so a timer whose time is not known could not fire until now.")


def _title(command: Command) -> str:
    return command.use.text or " ".join(command.processes[0].arguments)


def _quoted(title: str) -> str:
    """One line of code in Markdown, whatever it holds."""
    line = "".join(filter(str.isprintable, " ".join(title.replace("`", "'").split())))
    return f"`{line if len(line) <= _LONGEST else line[: _LONGEST - 1] + '…'}`"
