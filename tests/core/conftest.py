import pytest

from tests.core.world import World


@pytest.fixture
async def world():
    async with World() as world:
        await world.add("w")
        yield world
