"""Reports and wakes go on in a real service that has few files. How quickly is for `tasks/bench`."""

import asyncio
import resource

from idleness_adapters.service.http.open_files import raise_limit
from tests.service.crowd import crowded_service


async def wake(call, id):
    while (await call("POST", f"workspaces/{id}/wake"))["state"] != "awake":
        await asyncio.sleep(0.5)


def test_a_low_soft_limit_is_raised():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    try:
        assert raise_limit() == resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 1024
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


async def test_among_1100_silent_connections_and_hung_calls_400_wakes_succeed(tmp_path):
    ids = [f"w{number}" for number in range(400)]
    async with crowded_service(tmp_path / "service", "-n 1024") as crowd, asyncio.timeout(240):
        await crowd.register(ids, state="asleep")
        await crowd.hang(keepalives=16, sleeps=32)
        for _ in range(1100):
            await crowd.connect()

        async def woken(id):
            call = await crowd.connect()
            await wake(call, id)
            await call("POST", f"workspaces/{id}/sessions/s/activity", {"activity": "prompting"})

        await asyncio.gather(*map(woken, ids))
        assert [line["message"] for line in crowd.log() if line["level"] != "info"] == []
