"""Linux's tables of sockets, by netlink, as `ss` reads them. Elsewhere they are empty."""

import errno
import socket
import struct
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _DUMP = 4, 20, 0x301
_ERROR, _DONE = 2, 3
_MESSAGE, _ATTRIBUTE = "=IH10x", "=HH"
_ALL_STATES, _ESTABLISHED, _TIME_WAIT, _LISTEN = 0xFFF, 1, 6, 10
_INET_DIAG_INFO, _UDIAG_SHOW_PEER, _UNIX_DIAG_PEER = 2, 4, 2
_BYTES_IN_TCP_INFO = slice(120, 136)
_UDIAG_SHOW_RQLEN, _UNIX_DIAG_RQLEN = 16, 4
_TCP_DESTROY_GROUPS = 0b101
"""IPv4's and IPv6's. Joining them takes no privilege."""
_MOST_ENDINGS = 1024


class Tcp(NamedTuple):
    inode: int
    """0 once its process has closed it."""
    listens: bool
    local: tuple[bytes, int]
    remote: tuple[bytes, int]
    payload: int
    closed: bool


def tcp_sockets() -> Iterator[Tcp]:
    for family in socket.AF_INET, socket.AF_INET6:
        asked = struct.pack("=BBBxI48x", family, socket.IPPROTO_TCP, 1 << (_INET_DIAG_INFO - 1), _ALL_STATES)
        for row, attributes in _dump(asked, 72):
            yield _tcp(row, attributes, row[1] == _TIME_WAIT)


class Endings:
    """Linux's announcements of TCP connections that end, as `ss -E` reads them.

    They are the only trace of one that ends in a reset. They cannot replace the table, since a busy machine
    drops some.
    """

    def __init__(self) -> None:
        self._link: socket.socket | None = None

    def take(self) -> list[Tcp]:
        """Those since the last call, without listeners and attempts that never connected."""
        ended = []
        for _ in range(_MOST_ENDINGS):
            try:
                if self._link is None:
                    self._link = _netlink()
                    self._link.bind((0, _TCP_DESTROY_GROUPS))
                for _, body in _records(self._link.recv(4096, socket.MSG_DONTWAIT), _MESSAGE):
                    ended.append(_tcp(body, dict(_records(body[72:], _ATTRIBUTE)), True))
            except OSError as error:
                if error.errno != errno.ENOBUFS:  # That only says that some were dropped.
                    break
        return [each for each in ended if each.payload]

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None


def _tcp(row: bytes, attributes: dict[int, bytes], closed: bool) -> Tcp:
    local_port, remote_port, local, remote = struct.unpack_from("!HH16s16s", row, 4)
    (inode,) = struct.unpack_from("=I", row, 68)
    counters = attributes.get(_INET_DIAG_INFO, b"")[_BYTES_IN_TCP_INFO].ljust(16, b"\0")
    payload = sum(struct.unpack("=QQ", counters))
    return Tcp(inode, row[1] == _LISTEN, (local, local_port), (remote, remote_port), payload, closed)


def unix_peers() -> dict[int, int]:
    """The inode at the other end of each Unix socket. Node.js uses pairs of them for pipes."""
    rows = _dump(struct.pack("=BxxxIII8x", socket.AF_UNIX, _ALL_STATES, 0, _UDIAG_SHOW_PEER), 16)
    return {
        struct.unpack_from("=I", row, 4)[0]: int.from_bytes(
            attributes.get(_UNIX_DIAG_PEER, b""), sys.byteorder
        )
        for row, attributes in rows
    }


def unix_listeners() -> set[int]:
    return {inode for inode, _ in _unix_queues()}


class Servers:
    """Those among some sockets that listen. It is false if none does."""

    def __init__(self, inodes: Collection[int]) -> None:
        self._inodes = inodes
        self._ports = {each.local[1] for each in tcp_sockets() if each.listens and each.inode in inodes}
        self._has_unix = not unix_listeners().isdisjoint(inodes)

    def __bool__(self) -> bool:
        return bool(self._ports) or self._has_unix

    def waiting(self) -> dict[int, int]:
        """By inode: the connections that are not accepted, or the bytes of a request that are not read."""
        queues = [each for port in self._ports for each in _tcp_queues(port)]
        queues += _unix_queues() if self._has_unix else ()
        return {inode: length for inode, length in queues if length and inode in self._inodes}


def _tcp_queues(port: int) -> Iterator[tuple[int, int]]:
    states = 1 << _LISTEN | 1 << _ESTABLISHED
    for family in socket.AF_INET, socket.AF_INET6:
        asked = struct.pack("=BBxxI", family, socket.IPPROTO_TCP, states) + struct.pack("!H46x", port)
        for row, _ in _dump(asked, 72):
            length, inode = struct.unpack_from("=I8xI", row, 56)
            yield inode, length


def _unix_queues() -> Iterator[tuple[int, int]]:
    asked = struct.pack("=BxxxIII8x", socket.AF_UNIX, 1 << _LISTEN, 0, _UDIAG_SHOW_RQLEN)
    for row, attributes in _dump(asked, 16):
        yield (
            struct.unpack_from("=I", row, 4)[0],
            int.from_bytes(attributes[_UNIX_DIAG_RQLEN][:4], sys.byteorder),
        )


def _dump(request: bytes, row_size: int) -> Iterator[tuple[bytes, dict[int, bytes]]]:
    """Each row, and its attributes."""
    with suppress(OSError), _netlink() as link:
        link.send(struct.pack("=IHH8x", 16 + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP) + request)
        while True:
            for kind, body in _records(link.recv(2**16), _MESSAGE):
                if kind in (_ERROR, _DONE):
                    return
                yield body, dict(_records(body[row_size:], _ATTRIBUTE))


def _netlink() -> socket.socket:
    if sys.platform != "linux":
        raise OSError("only Linux has netlink")
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG)


def _records(data: bytes, header: str) -> Iterator[tuple[int, bytes]]:
    """Messages and their attributes are both a length, a type and a body, padded to four bytes."""
    at, size = 0, struct.calcsize(header)
    while at + size <= len(data):
        length, kind = struct.unpack_from(header, data, at)
        yield kind, data[at + size : at + length]
        at += (max(length, size) + 3) & ~3
