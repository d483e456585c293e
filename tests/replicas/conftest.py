from tests.stores.conftest import postgres, postgres_db

__all__ = ["postgres", "postgres_db"]
