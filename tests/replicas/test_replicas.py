"""Three real replicas on one real PostgreSQL."""

import asyncio
from functools import partial

import pytest

from idleness import Workspace
from idleness.records.queries import Query
from idleness_adapters.stores import open_store
from tests.replicas.cluster import CONFIG, Load, Replica, eventually

IDLE = {"activity": "idle"}
OUTAGE = "nothing will sleep until the store works again"


@pytest.fixture
async def replicas(tmp_path, postgres_db):
    """Started together, on an empty database."""
    (tmp_path / "fleet.toml").write_text(CONFIG)
    replicas = [Replica(tmp_path, postgres_db, name) for name in "abc"]
    try:
        await asyncio.gather(*(replica.start() for replica in replicas))
        yield replicas
    finally:
        for replica in replicas:
            await replica.kill()
            await replica.client.aclose()


async def is_asleep(replica, id):
    return (await replica.client.get(f"/v1/workspaces/{id}")).json()["state"] == "asleep"


async def has_logged(replica, text):
    return text in replica.log.read_text()


async def test_no_acknowledged_report_is_lost_while_replicas_and_the_database_crash(
    replicas, postgres, postgres_db, tmp_path
):
    async with Load(replicas, clients=8) as load:
        for replica in replicas:
            await load.until_acknowledged(more=40)
            await replica.kill()
            await load.until_acknowledged(more=20)
            await replica.start()

        await asyncio.to_thread(postgres.stop)
        for replica in replicas:
            report = await replica.client.post("/v1/workspaces/w0/sessions/s/activity", json=IDLE)
            health = await replica.client.get("/healthz")
            assert (report.status_code, report.headers["Retry-After"], health.status_code) == (503, "1", 503)
            await eventually(partial(has_logged, replica, OUTAGE))  # Or it could fall between two polls.
        await asyncio.to_thread(postgres.start)
        for replica in replicas:
            await eventually(replica.healthy)
        await load.until_acknowledged(more=40)

    async with open_store(postgres_db) as store:
        working = {each.id for each in await store.find(Query(Workspace)) if each.sessions["s"].turn_open}
    assert set(load.acknowledged) - working == set()
    assert set(load.statuses) == {200, 204, 503}
    assert not (tmp_path / "stops").exists(), "a workspace was stopped in its turn"

    # All three sweep, and each workspace that ends its turn is stopped once.
    ended = load.acknowledged[:12]
    for id, replica in zip(ended, replicas * 4, strict=True):
        await replica.client.post(f"/v1/workspaces/{id}/sessions/s/activity", json=IDLE)
    for id in ended:
        await eventually(partial(is_asleep, replicas[0], id))
    assert sorted((tmp_path / "stops").read_text().split()) == sorted(ended)

    logs = "".join(replica.log.read_text() for replica in replicas)
    assert OUTAGE in logs
    assert postgres.password not in logs
    assert "Traceback" not in logs
