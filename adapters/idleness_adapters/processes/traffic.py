"""How much each process has said over TCP, for `idleness.evidence.effort` to judge."""

from collections import Counter
from collections.abc import Collection, Mapping

from idleness_adapters.processes.sockets import Endings, Tcp

_CONNECTION_BYTES = 4096
"""What a connection counts as if its own counters were missed. One in each measure is progress."""


class Traffic:
    """An open connection has counters. A closed one counts for the server whose port it had."""

    def __init__(self) -> None:
        self._totals: Counter[int] = Counter()
        self._counters: dict[int, int] = {}
        self._closed: set[object] = set()
        self._endings = Endings()

    def measure(self, table: Collection[Tcp], sockets: Mapping[int, Collection[int]]) -> Mapping[int, int]:
        """Each process's total, given the inodes of its sockets."""
        owners = {inode: pid for pid, inodes in sockets.items() for inode in inodes}
        self._totals = Counter({pid: self._totals[pid] for pid in sockets})
        ours = [each for each in table if each.inode in owners]
        for each in ours:
            self._totals[owners[each.inode]] += max(0, each.payload - self._counters.get(each.inode, 0))
        self._counters = {each.inode: each.payload for each in ours}

        servers = {each.local[1]: owners[each.inode] for each in ours if each.listens}
        ended = self._endings.take() if servers else []
        # Each connection once, though both its ends may be announced, and it may linger too.
        closed = {frozenset((each.local, each.remote)): each for each in (*ended, *table) if each.closed}
        for each in (closed[pair] for pair in closed.keys() - self._closed):
            # If both ends are on this machine, it may be either.
            address, port = each.local if each.local[1] in servers else each.remote
            if address == each.local[0] and port in servers:
                self._totals[servers[port]] += _CONNECTION_BYTES
        self._closed = set(closed)
        return self._totals

    def close(self) -> None:
        self._endings.close()
