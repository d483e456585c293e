"""The switch that holds scheduled sleeps. Each owner has one, and one more covers the whole store."""

from idleness.controller.repository import Repository, Transaction
from idleness.errors import UnreadableRecord
from idleness.records.queries import Query, Switch

NOBODY = ""
"""The owner of a controller that owns no workspace, such as a command's. Its pause is everybody's."""


async def is_paused(repo: Repository, owner: str | None = None) -> bool:
    """Whether the sleeps of this owner are held, or by default the controller's own."""
    for name in await _switches(repo, repo.owner if owner is None else owner):
        try:
            switch = await repo.store.get(Switch, name)
        except UnreadableRecord:
            return True  # Somebody may have had a reason. Resuming writes over it.
        if switch and switch.on:
            return True
    return False


async def set_paused(tx: Transaction, paused: bool) -> None:
    """Resuming lifts every pause that `is_paused` would see, whoever set it."""
    for name in [_name(tx.repo.owner)] if paused else await _switches(tx.repo, tx.repo.owner):
        await tx.get_if_readable(Switch, name)
        tx.overwrite(Switch(name, paused))


async def _switches(repo: Repository, owner: str) -> list[str]:
    if owner != NOBODY:
        return [_name(owner), _name(NOBODY)]
    stored = await repo.listing(Query(Switch))
    return [*(each.id for each in stored), *stored.unreadable]


def _name(owner: str) -> str:
    return f"paused:{owner}"
