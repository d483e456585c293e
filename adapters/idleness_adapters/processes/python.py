"""Starting this Python again."""

import os
import sys


def python() -> str:
    """In a kit the interpreter needs its own loader, so a script beside it starts it."""
    script = f"{sys.executable}.sh"
    return script if os.path.exists(script) else sys.executable  # noqa: PTH110
