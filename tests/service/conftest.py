import pytest

from tests.service.served import Served


@pytest.fixture
async def api(tmp_path):
    """A running service on a fake clock, with an idle workspace `w`, whose session `s` has a task."""
    async with Served(tmp_path) as api:
        await api.start()
        await api.register("w", task="parent")
        yield api
