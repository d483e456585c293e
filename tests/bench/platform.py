"""What a platform adds: usage, readers of the events, and a second replica."""

import asyncio
import time
from dataclasses import replace
from statistics import median

from idleness import SleepController
from idleness.durations import DAY, HOUR
from idleness.records.usage import UsageDay, day_of
from idleness_adapters.stores import open_store
from tests.bench import fleets, reports
from tests.bench.proxy import IDLENESS
from tests.bench.rows import in_turns, show

LARGE, SMALL, DAYS, READERS = 10_000, 1_000, 30, 100
_TURNS = 0.05
"""The share of reports that begin a turn; as many end one. Heartbeats alone would give nothing to read."""


def measure(kind, large, small):
    for db, size in (large, LARGE), (small, SMALL):
        asyncio.run(_fill(db, size))
    asyncio.run(usage(kind, large, small))
    readers(kind, small)


async def _fill(db, size):
    """Every workspace has been used on every day."""
    await fleets.fill(db, size)
    spent = {"work": HOUR, "idle": HOUR, "stopped": 22 * HOUR}
    async with open_store(db) as store:
        today = day_of(store.clock.now())
        for day in range(today - (DAYS - 1) * DAY, today, DAY):
            row = UsageDay("", "", 1, {}, day, day, spent)
            await store.commit(
                [
                    replace(
                        row, id=f"{day}-{n:06}", workspace_id=fleets.name(n), labels={"team": f"t{n % 20}"}
                    )
                    for n in range(size)
                ]
            )


async def usage(kind, large_db, small_db):
    async def seconds(store, size):
        began = time.perf_counter()
        found = await SleepController(store, clock=store.clock).usage(by="team")
        assert sum(row.work for row in found.rows) >= size * (DAYS - 2) * HOUR
        return time.perf_counter() - began

    async with open_store(large_db) as one, open_store(small_db) as other:
        rounds = [(await seconds(one, LARGE), await seconds(other, SMALL)) for _ in range(5)]
    large, small = map(median, zip(*rounds, strict=True))
    what = f"Usage for {DAYS} days of {LARGE:,} workspaces, beside {SMALL:,}, {kind}"
    show(what, f"{large:.2f} s", f"{small:.2f} s", f"{large / small:.1f}x", "≤ 12x", large <= 12 * small)


def readers(kind, db):
    async def read(reader):
        heard = 0
        while chunk := await reader.read(2**16):
            heard += chunk.count(b"event: ")
            everybody[reader] = heard

    async def rate(port, count):
        everybody.clear()
        streams = [await asyncio.open_connection("127.0.0.1", port) for _ in range(count)]
        for reader, writer in streams:
            writer.write(b"GET /v1/events HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer admin\r\n\r\n")
            await reader.readuntil(b"\r\n\r\n")
        tasks = [asyncio.create_task(read(reader)) for reader, _ in streams]
        answered = await reports.load(port, SMALL, _TURNS)
        async with asyncio.timeout(60):
            while sum(map(bool, everybody.values())) < count:
                await asyncio.sleep(0.05)
        for _, writer in streams:
            writer.close()
        await asyncio.gather(*tasks)
        await asyncio.sleep(0.5)  # For the service to notice.
        return answered

    everybody = {}
    with reports.serving(IDLENESS, db) as port:
        read_too, alone = in_turns(
            9, lambda: asyncio.run(rate(port, READERS)), lambda: asyncio.run(rate(port, 0))
        )
    what = f"Reports a second with {READERS} readers of the events, beside none, {kind}"
    show(
        what,
        f"{read_too:,.0f}",
        f"{alone:,.0f}",
        f"{read_too / alone:.2f}x",
        "≥ 0.8x",
        read_too >= 0.8 * alone,
    )


def replicas(db):
    """Each replica gets as many connections as one alone does, and any report may go to either."""

    async def rate(*ports):
        return sum(await asyncio.gather(*(reports.load(port, LARGE) for port in ports)))

    with reports.serving(IDLENESS, db) as first, reports.serving(IDLENESS, db) as second:
        two, one = in_turns(9, lambda: asyncio.run(rate(first, second)), lambda: asyncio.run(rate(first)))
    what = "Reports a second on two replicas, beside one, PostgreSQL"
    show(what, f"{two:,.0f}", f"{one:,.0f}", f"{two / one:.2f}x", "", None)
