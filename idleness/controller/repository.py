"""Read, decide, write by compare-and-set, and start again on a conflict. Every write goes through here."""

import dataclasses
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any, TypeAlias, TypeVar, cast
from weakref import WeakValueDictionary

import anyio
from pydantic import ValidationError

from idleness.controller.outages import Outages
from idleness.durations import Instant
from idleness.errors import Conflict, IdlenessError, NotFound, StoreError, UnreadableRecord
from idleness.evidence.totals import within_totals
from idleness.policy import Policy
from idleness.ports import Abilities, AgentHost, Clock, Runtime, Store
from idleness.records.chores import Chore, due_chores
from idleness.records.clock_correction import in_the_present
from idleness.records.due import scheduled
from idleness.records.events import events_of
from idleness.records.queries import Listing, Query, R, Record
from idleness.records.runs import Kind, Run, Trigger
from idleness.records.states import Step
from idleness.records.steps import stepped
from idleness.records.usage import accounted, closed_days
from idleness.records.workspace import Workspace
from idleness.values import replace

T = TypeVar("T")
Known: TypeAlias = dict[tuple[type, str], Record | None]
log = logging.getLogger("idleness")

BATCH = 100
MAX_UNREADABLE = 100
"""A listing ends once it has passed this many."""
_TRIES = 100


class Repository:
    """One owner's way to the store."""

    def __init__(
        self, store: Store, clock: Clock, policy: Policy, owner: str, runtimes: Mapping[str, Runtime]
    ) -> None:
        self.store, self.clock, self.policy, self.owner = store, clock, policy, owner
        self.runtimes = runtimes
        self.outages = Outages(clock)
        self.wrote_at: Instant | None = None
        """When the latest write was made, unless one has failed since."""
        self.agent_host: AgentHost | None = None
        self.on_run: list[Callable[[Run], None]] = []
        self.on_workspace: list[Callable[[Workspace], None]] = []
        self._locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()
        self._next_writes: WeakValueDictionary[str, anyio.Event] = WeakValueDictionary()

    def policy_of(self, workspace: Workspace) -> Policy:
        try:
            return self.policy.overridden(workspace.registration.policy)
        except ValidationError:
            raise UnreadableRecord(f"the stored workspace {workspace.id!r} cannot be read") from None

    def abilities(self, runtime: str) -> Abilities:
        """A runtime that we do not have has none."""
        return Abilities.of(self.runtimes.get(runtime))

    def equipped(self, workspace: Workspace) -> Workspace:
        """Note which abilities its runtime has now, for the due times and for other controllers."""
        if workspace.runtime not in self.runtimes or workspace.owner != self.owner:
            return workspace
        facts = workspace.runtime_facts.equipped(self.abilities(workspace.runtime).recorded, self.clock.now())
        return replace(workspace, runtime_facts=facts)

    def present(self, record: R) -> R:
        """Every record that is read passes through here."""
        return (
            cast("R", in_the_present(record, self.clock.now())) if isinstance(record, Workspace) else record
        )

    async def need(self, kind: type[R], id: str) -> R:
        return self.present(_found(await self.store.get(kind, id), kind, id))

    async def batches(self, query: Query[R], first: int = BATCH) -> AsyncIterator[list[R] | UnreadableRecord]:
        """One unreadable record must not shield all that come after it, so close in on it and pass it."""
        limit = first
        while True:
            try:
                batch = await self.store.find(dataclasses.replace(query, limit=limit))
            except UnreadableRecord as error:
                if limit > 1:
                    limit //= 2
                    continue
                yield error
                after = error.position
            else:
                yield batch
                after = (getattr(batch[-1], query.order), batch[-1].id) if len(batch) == limit else None
                limit = min(2 * limit, BATCH)
            if after is None:
                return
            query = dataclasses.replace(query, after=after)

    async def listing(self, query: Query[R], wanted: Callable[[R], bool] = bool) -> Listing[R]:
        """The first `query.limit` records that are `wanted`, and the names of those that cannot be read."""
        listing: Listing[R] = Listing()
        if query.limit == 0:
            return listing
        async with aclosing(self._each(query)) as records:
            async for id, record in records:
                if record is None:
                    listing.unreadable.append(id)
                elif wanted(record):
                    listing.append(self.present(record))
                if len(listing) == query.limit or len(listing.unreadable) == MAX_UNREADABLE:
                    listing.next = id
                    break
        return listing

    async def _each(self, query: Query[R]) -> AsyncGenerator[tuple[str, R | None], None]:
        async for batch in self.batches(query, min(query.limit or BATCH, BATCH)):
            if isinstance(batch, UnreadableRecord):
                yield batch.position[1] if batch.position else "", None
                continue
            for record in batch:
                yield record.id, record if self._usable(record) else None

    def _usable(self, record: Record) -> bool:
        with suppress(UnreadableRecord):
            return not isinstance(record, Workspace) or bool(self.policy_of(record))
        return False

    def turn(self, subject: str) -> anyio.Lock:
        """The lock at which this process's tasks take turns on one subject."""
        return self._locks.setdefault(subject, anyio.Lock(fast_acquire=True))

    def next_write(self, id: str) -> anyio.Event:
        return self._next_writes.setdefault(id, anyio.Event())

    async def change(
        self, subject: str, decide: Callable[["Transaction"], Awaitable[T]], known: Known | None = None
    ) -> T:
        """Commit what `decide` stages. It may be called again, so it must do nothing else.

        Changes to one `subject` take turns within this process, which only spares them conflicts.
        The first try takes what is `known` for what is stored, and what is written becomes known. That is
        safe, because such a try counts only if it writes all that it took, which checks their versions.
        """
        async with self.turn(subject):
            for attempt in range(_TRIES):
                transaction = Transaction(self, None if attempt else known)
                try:
                    result = await decide(transaction)
                    written = await transaction.commit()
                except Conflict:
                    continue
                except StoreError as error:
                    self.note(error)
                    raise
                except IdlenessError:
                    if transaction.assumed:
                        continue
                    raise
                if known is not None:
                    for record in written:
                        known[type(record), record.id] = replace(record, version=record.version + 1)
                self._announce(written)
                return result
        raise StoreError("the record is being changed too often to write it")

    async def update(self, id: str, decide: Callable[[Workspace, Instant], Workspace]) -> Workspace:
        """Change one workspace by a pure function."""

        async def one(tx: Transaction) -> Workspace:
            return tx.put(decide(await tx.need(Workspace, id), tx.now))

        return await self.change(id, one)

    def note(self, error: StoreError) -> None:
        """While the store is down reports are lost, so silence from then proves nothing."""
        if not isinstance(error, UnreadableRecord):
            self.outages.resumed()
            self.wrote_at = None

    def _announce(self, written: list[Record]) -> None:
        for record in written:
            listeners: list[Callable[[Any], None]] = []
            if isinstance(record, Workspace):
                listeners = self.on_workspace
                if self._next_writes and (awaited := self._next_writes.pop(record.id, None)):
                    awaited.set()
            elif isinstance(record, Run) and record.finished and not record.archived:
                listeners = self.on_run
            for listener in listeners:
                try:
                    listener(record)
                except Exception:
                    log.exception("a listener failed")


class Transaction:
    """Writes that are made together or not at all. A record read here shows what has been staged."""

    def __init__(self, repo: Repository, known: Known | None = None) -> None:
        self.repo, self._known = repo, known
        self.assumed: list[tuple[type, str]] = []
        self.absent_since: Instant | None = None
        """When the workspace's machine was suspended, or its proxy killed. The time since is no usage."""
        self._versions: dict[tuple[type, str], int] = {}
        self._read: dict[str, Workspace] = {}
        self._put: dict[tuple[type, str], Record] = {}
        self._deleted: dict[tuple[type, str], Record] = {}

    @property
    def now(self) -> Instant:
        return self.repo.clock.now()

    async def get(self, kind: type[R], id: str) -> R | None:
        if (kind, id) in self._put or (kind, id) in self._deleted:
            return cast("R | None", self._put.get((kind, id)))
        if self._known and (kind, id) in self._known:
            record = cast("R | None", self._known[kind, id])
            self.assumed.append((kind, id))
        else:
            record = await self.repo.store.get(kind, id)
        self._versions[kind, id] = record.version if record else 0
        record = record and self.repo.present(record)
        if isinstance(record, Workspace):
            self._read[id] = record
        return record

    async def get_if_readable(self, kind: type[R], id: str) -> R | None:
        """For a record that only keeps history, and so must not stand in the way of a sleep or a wake."""
        try:
            return await self.get(kind, id)
        except UnreadableRecord as error:
            log.warning("%s", error)
            self._versions[kind, id] = error.version
            return None

    async def need(self, kind: type[R], id: str) -> R:
        return _found(await self.get(kind, id), kind, id)

    async def find(self, query: Query[R]) -> list[R]:
        """The readable records that match its `where`, with what has been staged, in no order."""
        staged = [each for each in self._put.values() if isinstance(each, query.kind)]
        found = {each.id: each for each in (*await self.repo.listing(query), *staged)}.values()
        return [each for each in found if all(getattr(each, k) == v for k, v in query.where.items())]

    def put(self, record: R) -> R:
        if isinstance(record, Workspace):
            now, policy = self.repo.outages.now(), self.repo.policy_of(record)
            sessions = within_totals(record.sessions, now, policy)
            bounded = record if sessions is record.sessions else replace(record, sessions=sessions)
            record = cast("R", scheduled(bounded, now, policy))
        self._put[type(record), record.id] = record
        return record

    def overwrite(self, record: R) -> R:
        """Put a record in place of the one just read, whatever that held."""
        version = self._versions[type(record), record.id]
        return self.put(replace(record, version=version))

    def delete(self, record: Record) -> None:
        self._put.pop((type(record), record.id), None)
        self._deleted[type(record), record.id] = record

    def step(self, workspace: Workspace, step: Step) -> Workspace:
        """The workspace after that step, taken now. It is not yet put."""
        return stepped(workspace, step, self.now, self.repo.policy_of(workspace))

    def is_due(self, workspace: Workspace, chore: Chore) -> bool:
        return chore in due_chores(workspace, self.now, self.repo.policy_of(workspace))

    def new_run(self, kind: Kind, trigger: Trigger, workspace: Workspace) -> Run:
        return Run.new(kind, trigger, workspace.id, self.repo.policy_of(workspace).digest, self.now)

    async def commit(self) -> list[Record]:
        if self.assumed and not all(key in self._put for key in self.assumed):
            raise Conflict("it rests on a record that was neither read nor written")
        if not (self._put or self._deleted):
            return []
        now = self.now
        history = self._history(now)
        put = list(self._put.values())
        await self.repo.store.commit(put + history, list(self._deleted.values()))
        self.repo.wrote_at = now
        return put

    def _history(self, now: Instant) -> list[Record]:
        """The events and the usage that follow from what is staged, whoever staged it."""
        found: list[Record] = []
        for key, after in self._put.items():
            if isinstance(after, Workspace):
                before = self._read.get(after.id)
                usage, days = accounted(before, after, now, self.repo.policy_of, self.absent_since)
                if usage is not after.usage:
                    self._put[key] = replace(after, usage=usage)
                if before:
                    runs = (each for each in self._put.values() if isinstance(each, Run))
                    found += *days, *events_of(before, after, runs, now)
        for gone in self._deleted.values():
            if isinstance(gone, Workspace):
                found += closed_days(gone, now)
        return found


def trace_of(error: Exception) -> Exception | None:
    """For `exc_info`: only an error that nobody foresaw needs its stack in the log."""
    return None if isinstance(error, IdlenessError | TimeoutError) else error


def _found(record: R | None, kind: type[R], id: str) -> R:
    if record is None:
        raise NotFound(f"there is no {kind.__name__.lower()} {id!r}")
    return record
