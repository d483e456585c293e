"""`python -m idleness_adapters.resident SOCKET`: a workspace's resident, as `bridge` starts it."""

import gc
import sys
from pathlib import Path

from idleness_adapters.files.lock import FileLock

if __name__ == "__main__" and FileLock(Path(f"{sys.argv[1]}.lock")).try_acquire():
    # A prompt is waiting. So one that loses the race imports nothing, and the winner collects no garbage yet.
    gc.disable()
    from idleness_adapters.resident.daemon import main

    gc.freeze()
    gc.enable()
    main(Path(sys.argv[1]))
