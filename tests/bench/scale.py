"""The controller on a real store and the real clock, in a large fleet and in a small one."""

import itertools
import random
import statistics
import time
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

import anyio

from idleness import Report, SleepController
from idleness.durations import SECOND
from idleness_adapters.files.home import Home, default_db
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.service.page.screens import ROWS, fleet_screen
from idleness_adapters.stores import open_store
from tests.bench.fleets import POLICY, NoOp, fall_due, name
from tests.bench.reports import report
from tests.bench.rows import show

LARGE, SMALL = 100_000, 10_000
_SLEEPS = 3000


class Fleet:
    """Each measure returns milliseconds."""

    def __init__(self, store, size):
        self.store, self.size, self.runtime = store, size, NoOp(store.clock)
        self.controller = SleepController(store, {"none": self.runtime}, POLICY, clock=store.clock)
        self._chance = random.Random(0)
        self.unused = itertools.cycle(self._chance.sample(range(size), size))

    async def report(self):
        return await _timed(
            self.controller.workspaces.report(name(next(self.unused)), "s", Report(**report()))
        )

    async def empty_tick(self):
        return await _timed(self.controller.sweep())

    async def tick(self):
        await fall_due(self.store, dict.fromkeys(itertools.islice(self.unused, 10), self.store.clock.now()))
        self.runtime.stopped_at.clear()
        took = await _timed(self.controller.sweep())
        assert len(self.runtime.stopped_at) == 10
        return took

    async def counts(self):
        return await _timed(self.controller.summary())

    async def page(self):
        return await _timed(self._screen())

    async def search(self, words, rows):
        began = time.perf_counter()
        assert len((await self._screen(find=words))["rows"]) == rows
        return 1e3 * (time.perf_counter() - began)

    async def label(self):
        """Give each workspace a name and two labels, so that a search has as much to read as in real use."""
        after = None
        while page := await self.controller.workspaces.page(after=after, limit=1000):
            await self.store.commit([_labelled(each) for each in page])
            after = page[-1].id

    def _screen(self, **chosen):
        return fleet_screen(LocalFleet(self.controller, Home(str(default_db()))), **chosen)


def _labelled(workspace):
    number = workspace.id[-6:]
    labels = {"team": "payments", "ticket": f"PAY-{number}"}
    named = replace(workspace.registration, name=f"Migration of shard {number}", labels=labels)
    return replace(workspace, registration=named)


async def _timed(call):
    began = time.perf_counter()
    await call
    return 1e3 * (time.perf_counter() - began)


@asynccontextmanager
async def _fleet(db, size):
    async with open_store(db) as store:
        yield Fleet(store, size)


async def costs(kind, large_db, small_db):
    async with _fleet(large_db, LARGE) as large, _fleet(small_db, SMALL) as small:
        for what, measure, rounds, most in [
            ("A report", Fleet.report, 1000, 1.5),
            ("A sweep tick, none due", Fleet.empty_tick, 1000, 1.5),
            ("A sweep tick that sleeps 10", Fleet.tick, 60, 1.5),
            ("The fleet's counts", Fleet.counts, 1000, 2),
            ("The status page's list", Fleet.page, 60, 2),
        ]:
            await _compare(f"{what}, {kind}", measure, large, small, rounds, most)


async def searches(kind, large_db, small_db):
    """It rewrites every workspace, so it comes last. One with few matches reads the whole fleet's terms."""
    async with _fleet(large_db, LARGE) as large, _fleet(small_db, SMALL) as small:
        await large.label()
        await small.label()
        for what, words, rows in ("many matches", "migration", ROWS), ("one match", "ticket=pay-004711", 1):
            measure = partial(Fleet.search, words=words, rows=rows)
            await _compare(f"A search with {what}, {kind}", measure, large, small, 30)


async def _compare(what, measure, one, other, rounds, most=None):
    results = [(await measure(one), await measure(other)) for _ in range(rounds)]
    large, small = map(statistics.median, zip(*results, strict=True))
    target = (f"≤ {most}x", large <= most * small) if most else ("", None)
    show(what, f"{large:.2f} ms", f"{small:.2f} ms", f"{large / small:.2f}x", *target)


async def lateness(kind, db):
    """From each deadline to the runtime's `stop`, with a status page open all the while."""

    async def watch():
        while True:
            await fleet.page()
            await anyio.sleep(2)

    async with _fleet(db, LARGE) as fleet, anyio.create_task_group() as group:
        first = fleet.store.clock.now() + 8 * SECOND
        due = {next(fleet.unused): first + 10 * n for n in range(_SLEEPS)}
        await fall_due(fleet.store, due)
        group.start_soon(fleet.controller.run)
        group.start_soon(watch)
        with anyio.fail_after(300):
            while not all(name(number) in fleet.runtime.stopped_at for number in due):
                await anyio.sleep(1)
        group.cancel_scope.cancel()
    late = [fleet.runtime.stopped_at[name(number)] - at for number, at in due.items()]
    assert min(late) >= 0
    p99, rest = (
        statistics.quantiles(late, n=100)[98],
        f"median {statistics.median(late):.0f}, most {max(late)}",
    )
    show(f"Lateness of sleep, {kind}", f"p99 {p99:.0f} ms", "the deadline", rest, "p99 ≤ 1 s", p99 <= 1000)
