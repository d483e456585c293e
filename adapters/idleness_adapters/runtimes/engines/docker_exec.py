"""A command inside a container."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from aiodocker.stream import Stream

from idleness import RuntimeFailure

_STDOUT = 1


class ContainerExecution:
    """`asking` turns the engine's errors into ours."""

    def __init__(self, stream: Stream, asking: Callable[[], AbstractContextManager[None]]) -> None:
        self._stream, self._asking = stream, asking
        self.stderr = b""

    async def read(self) -> bytes:
        with self._asking():
            while message := await self._stream.read_out():
                if message.stream == _STDOUT and message.data:
                    return bytes(message.data)
                self.stderr = (self.stderr + message.data)[-1024:]
        return b""

    async def write(self, data: bytes) -> None:
        try:
            await self._stream.write_in(data)
        except (
            AssertionError,
            RuntimeError,
            OSError,
        ) as error:  # The first is aiodocker's, for a closed stream.
            raise RuntimeFailure(f"cannot write to the container: {error!r}") from None

    async def close(self) -> None:
        with suppress(AssertionError, OSError):
            await self._stream.close()
