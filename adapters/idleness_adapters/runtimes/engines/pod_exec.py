"""A command inside a pod, over the API server's WebSocket.

Each message begins with the number of its stream.
"""

import shlex
from collections.abc import Sequence

import aiohttp

from idleness import RuntimeFailure

PROTOCOL = "v4.channel.k8s.io"
_STDIN, _STDOUT, _STDERR, _STATUS = (bytes([number]) for number in range(4))
_AS_USER = """case $1 in "$(id -u)"|"$(id -un 2>/dev/null)") eval "$2";; esac
[ "$(id -u)" = 0 ] && exec su -s /bin/sh -c "$2" -- "$1"
echo "the pod does not run as root, so it cannot become $1: set its runAsUser" >&2; exit 1"""


def as_user(user: str, command: Sequence[str]) -> Sequence[str]:
    """A pod's exec has no choice of user, so the change is made inside."""
    return ["sh", "-c", _AS_USER, "sh", user, f"exec {shlex.join(command)}"] if user else command


class PodExecution:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse[bool]) -> None:
        self._socket, self.stderr = socket, b""

    async def read(self) -> bytes:
        while (message := await self._socket.receive()).type is aiohttp.WSMsgType.BINARY:
            stream, data = message.data[:1], message.data[1:]
            if stream == _STDOUT and data:
                return bytes(data)
            if stream in (_STDERR, _STATUS):
                self.stderr = (self.stderr + data)[-1024:]
        return b""

    async def write(self, data: bytes) -> None:
        try:
            await self._socket.send_bytes(_STDIN + data)
        except (aiohttp.ClientError, OSError) as error:
            raise RuntimeFailure(f"cannot write to the pod: {error}") from None

    async def close(self) -> None:
        await self._socket.close()
