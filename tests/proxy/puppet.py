"""The process that stands in for an agent. It passes its stdin and stdout to the test, which plays the part.

A line from the test that starts with "!" is not passed on, but run as Python.
"""

import os
import socket
import sys
import threading

link = socket.socket(socket.AF_UNIX)
link.connect(sys.argv[1])
link.sendall(b"%d\n" % os.getpid())
scope = {"exits_at_eof": True}


def pass_stdin():
    while data := os.read(0, 2**16):
        link.sendall(data)
    if scope["exits_at_eof"]:
        os._exit(0)


threading.Thread(target=pass_stdin, daemon=True).start()
for line in link.makefile("rb"):
    if line.startswith(b"!"):
        exec(line[1:], scope)
    else:
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()
