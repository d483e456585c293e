import os

import pytest

from idleness_adapters.stores import open_store
from tests.stores.postgres import MISSING, PostgresServer, programs


@pytest.fixture(scope="session")
def postgres():
    if not programs():
        (pytest.fail if os.environ.get("IDLENESS_TEST_REQUIRE_POSTGRES") == "1" else pytest.skip)(MISSING)
    # Only the server ever crashes, and not the machine.
    with PostgresServer(fsync="off") as server:
        yield server


@pytest.fixture
def sqlite_db(tmp_path):
    return str(tmp_path / "state" / "idleness.db")


@pytest.fixture
def postgres_db(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    """What `--db` would be, for an empty database of each kind."""
    return request.getfixturevalue(f"{request.param}_db")


@pytest.fixture
async def store(db):
    async with open_store(db) as store:
        yield store
