"""A command inside a pod, over the API server's WebSocket.

Each message begins with the number of its stream.
"""

import aiohttp

from idleness import RuntimeFailure

PROTOCOL = "v4.channel.k8s.io"
_STDIN, _STDOUT, _STDERR, _STATUS = (bytes([number]) for number in range(4))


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
