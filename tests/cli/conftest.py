import asyncio

import pytest
from click.testing import CliRunner

from idleness import SystemClock
from idleness_adapters.cli import main
from idleness_adapters.stores import open_store
from tests.core.world import World


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def idleness():
    """Run the command and check its exit code. An exception that would print a traceback fails the test."""

    def invoke(*arguments, code=0, **options):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False, **options)
        assert result.exit_code == code, result.output
        return result

    return invoke


@pytest.fixture
def earlier(monkeypatch):
    """Have a story happen in the database `db`, which the commands then use, `ago` milliseconds ago."""
    monkeypatch.setenv("IDLENESS_DB", "db")

    async def tell(story, ago):
        async with open_store("db") as store, World(store) as world:
            world.clock.jump(SystemClock().now() - ago - world.clock.now())
            return await story(world)

    return lambda story, ago=0: asyncio.run(tell(story, ago))
