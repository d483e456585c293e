"""Ending an agent's processes if its proxy is killed outright.

A shell waits beside each agent, which costs almost no memory. It also holds the proxy's ends of the agent's
pipes, so the agent notices nothing, and its tree is still whole when this module looks at it.
"""

import os
import subprocess
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import IO

import anyio

from idleness_adapters.processes.python import python
from idleness_adapters.processes.table import ProcessTable
from idleness_adapters.processes.tree import Tree

_Pipe = IO[bytes] | int | None
_WAIT = """\
while read -r what pids; do
    if [ "$what" = frozen ]; then frozen=$pids; else seen=$pids; exec >/dev/null 2>&1; fi
done
[ -z "$frozen" ] || kill -s CONT $frozen 2>/dev/null
exec "$@" "$seen"
"""
"""Any other line says that a stop has begun, and so lets the pipes go.

The end of input is the proxy's death.
"""


class Guard:
    def __init__(
        self,
        agent: int,
        session: int,
        mark: str,
        *,
        whole: bool,
        pipes: tuple[_Pipe, _Pipe] = (subprocess.DEVNULL, subprocess.DEVNULL),
    ) -> None:
        facts = agent, session, mark, int(whole)
        self.process = subprocess.Popen(
            ["/bin/sh", "-c", _WAIT, "idleness-guard", python(), "-m", __name__, *map(str, facts)],
            stdin=subprocess.PIPE,
            stdout=pipes[0],
            stderr=pipes[1],
            bufsize=0,
            cwd="/",
            start_new_session=True,
        )

    def let_go(self, tied: Collection[int], detached: Collection[int]) -> None:
        self._tell("seen", *tied, "/", *detached)

    def must_thaw(self, eldest_first: Sequence[int]) -> None:
        self._tell("frozen", *reversed(eldest_first))

    def _tell(self, *words: object) -> None:
        assert self.process.stdin is not None
        with suppress(OSError):
            self.process.stdin.write(f"{' '.join(map(str, words))}\n".encode())

    def dismiss(self) -> None:
        with self.process:
            self.process.kill()


async def _end_tree(agent: str, session: str, mark: str, whole: str, seen: str) -> None:
    table = ProcessTable(mark)
    table.leave_out(os.getpid())
    tree = Tree(table, int(agent), int(session), whole=whole == "1")
    if seen:
        tree.tied, tree.detached = ({*map(int, pids.split())} for pids in seen.split("/"))
        tree.ending = True
    table.include(tree.tied)
    await tree.survey()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    await tree.end()


if __name__ == "__main__":
    anyio.run(lambda: _end_tree(*sys.argv[1:]))
