"""The baseline for `idleness term`: a pty, and a loop that copies each way."""

import contextlib
import os
import pty
import select
import sys
import tty

pid, program = pty.fork()
if not pid:
    os.execvp(sys.argv[1], sys.argv[1:])
tty.setraw(0)
with contextlib.suppress(OSError):
    while True:
        for source in select.select([0, program], [], [])[0]:
            data = os.read(source, 2**16)
            while data:
                data = data[os.write(1 if source == program else program, data) :]
