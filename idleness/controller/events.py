"""The stream of events, in one order that every replica agrees on.

Commits end in any order, so a number that a writer chose could appear behind a reader's place. An event is
therefore stored with none, and numbered afterwards by whoever wants to read. Numbers leave no gaps.
"""

from idleness.controller.repository import Repository, Transaction
from idleness.records.events import WorkspaceEvent
from idleness.records.queries import Query, Total
from idleness.values import replace

PAGE = 500
_NUMBERED = "events"


class EventStream:
    """`controller.events`."""

    def __init__(self, repo: Repository) -> None:
        self._repo = repo

    async def latest(self) -> int:
        """Number all that has been stored, and return the last number."""

        async def number_some(tx: Transaction) -> tuple[int, int]:
            total = await tx.get(Total, _NUMBERED) or Total(_NUMBERED)
            waiting = await tx.repo.listing(Query(WorkspaceEvent, {"number": 0}, limit=PAGE))
            for number, event in enumerate(waiting, total.amount + 1):
                tx.put(replace(event, number=number))
            if waiting:
                total = tx.put(total.plus(len(waiting)))
            return total.amount, len(waiting)

        while True:
            last, count = await self._repo.change(f"/{_NUMBERED}", number_some)
            if count < PAGE:
                return last

    async def between(self, after: int, last: int) -> list[WorkspaceEvent]:
        """The first page of those that are still kept. `last` must have come from `latest`."""
        query = Query(WorkspaceEvent, order="number", after=(after + 1, ""), up_to=last, limit=PAGE)
        return await self._repo.listing(query)
