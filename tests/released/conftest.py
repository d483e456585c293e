import json
from pathlib import Path

import pytest

from tests.proxy.conftest import rig  # noqa: F401


class Release:
    def __init__(self, folder):
        self.folder, self.commit = folder, folder.name
        self.documented, self.expected = (
            json.loads((folder / f"{name}.json").read_text()) for name in ("documented", "expected")
        )


@pytest.fixture(params=sorted(Path(__file__).parents[1].glob("data/released/*")), ids=lambda path: path.name)
def release(request):
    return Release(request.param)
