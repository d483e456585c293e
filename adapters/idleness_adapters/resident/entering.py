"""Getting to a workspace's resident, when all that a runtime offers is `sh` on stdio.

Each step is one line for the shell, which says `idleness: …` when it is ready for more. So no shell reads
ahead into bytes that are meant for another program.

1. If the workspace has its own `idleness`, of this protocol, that runs the bridge.
2. Otherwise the first folder that allows it is chosen. If the kit is there, that runs the bridge.
3. Otherwise the kit is copied, a file at a time, and unpacked, and only then given its name.
"""

import shlex
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Protocol

import anyio
import anyio.to_thread

from idleness import RuntimeFailure
from idleness.values import digest
from idleness_adapters.resident.bridge import OTHER_VERSION, VERSION
from idleness_adapters.resident.kit import Kit, kit

_INSTALL = "put idleness in the image, with `pip install` of the same release as the service"
_ROOM = """for f in memory.max memory/memory.limit_in_bytes; do read -r m <"/sys/fs/cgroup/$f" && \
[ "$m" -lt 134217728 ] && { echo idleness: small; exit; }; done 2>/dev/null; """
"""Under a limit of 128 MiB, a resident could get the workspace's own processes killed."""
_OWN = """if command -v idleness-resident >/dev/null; then idleness-resident {arguments}; \
e=$?; [ $e = {other} ] || exit $e; fi; """
_FIND = """k=; mounts=; while read -r _ m t o _; do case $t:$o in proc:*|sysfs:*|cgroup*|dev*|mqueue:*) ;; \
*:rw*) [ ! -d "$m" ] || mounts="$mounts $m/.cache";; esac; done </proc/mounts; \
for d in ${HOME:+"$HOME/.cache"} ${TMPDIR:+"$TMPDIR"} /tmp /var/tmp $mounts; do d=$d/idleness-kits; \
if { [ -d "$d" ] || (umask 077; mkdir -p "$d"); } && [ -O "$d" ] && \
{ [ -x "$d/runs" ] || { echo '#!/bin/sh' >"$d/runs" && chmod +x "$d/runs"; }; } && "$d/runs"; \
then k=$d; break; fi; done 2>/dev/null; """
_RUN = '"$k/{digest}/python.sh" -m idleness_adapters.resident.bridge {arguments}; exit'
_UNPACK = """"$t/python.sh" -c 'import sys, zipfile; zipfile.ZipFile(sys.argv[1]).extractall(sys.argv[2])' \
"$t/modules.zip" "$t/modules" && rm "$t/modules.zip" """
"""One archive is quick to copy, but importing from it would slow every start by a fifth."""
_CHUNK = 2**18


class Unusable(RuntimeFailure):
    """No resident can run there, so trying again is of no use. The message is fit for a client."""


class Execution(Protocol):
    """A command that runs inside a workspace. Any method may raise `RuntimeFailure`."""

    stderr: bytes
    """The end of what it has written there."""

    async def read(self) -> bytes:
        """Empty at the end of its output."""

    async def write(self, data: bytes) -> None: ...

    async def close(self) -> None:
        """That ends its input."""


@dataclass(frozen=True, slots=True)
class Entrance:
    """The way into one workspace, and the agent to run there."""

    connect: Callable[[bool], Awaitable[Execution | None]]
    """To its resident, which is started if that is asked for. None if there is none."""
    command: tuple[str, ...]
    folder: str | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    user: str = ""
    """Whom `connect` enters as, if not the workspace's default user."""
    refusal: str | None = None
    """Why no agent may be started. One that runs can still be reached."""
    lasting: tuple[str, ...] | None = None
    """The mount points that outlive a stop, if the runtime knows them."""
    checks: tuple[str, ...] = ()
    """The commands that its engine runs inside it, to see that it is well."""


async def enter(shell: Callable[[], Awaitable[Execution]], workspace: str, start: bool) -> Execution | None:
    execution = await shell()
    joined = False
    try:
        joined = await _Shell(execution).reach(
            f'{VERSION} {digest(workspace)} "${{k:-.}}"' + " start" * start
        )
        return execution if joined else None
    finally:
        if not joined:
            with anyio.CancelScope(shield=True):
                await execution.close()


class _Shell:
    def __init__(self, execution: Execution) -> None:
        self._execution = execution

    async def reach(self, arguments: str) -> bool:
        own = _ROOM + _OWN.format(arguments=arguments, other=OTHER_VERSION)
        if sys.platform != "linux":
            if (said := await self._ask(f"{own}echo idleness: none")) == "none":
                raise Unusable(f"a service that is not on Linux has no kit: {_INSTALL}")
            return said == "joined"
        made = await anyio.to_thread.run_sync(kit)
        run = _RUN.format(digest=made.digest, arguments=arguments)
        there = f'if [ -x "$k/{made.digest}/python.sh" ]; then {run}; fi; '
        said = await self._ask(f'{own}{_FIND}{there}echo "idleness: kit ${{k:+folder}} $(uname -m)"')
        if said.startswith("kit"):
            if "folder" not in said:
                raise Unusable(f"the workspace has no folder that allows writing and execution: {_INSTALL}")
            if said.split()[2:] not in ([], [made.machine]):
                raise Unusable(f"the workspace is not {made.machine}, as the service is: {_INSTALL}")
            await self._copy(made)
            said = await self._ask(run)
        return said == "joined"

    async def _copy(self, made: Kit) -> None:
        """Several may copy at once, each to a folder of its own. One that was cut short is never used."""
        folders = sorted({f'"$t"/{shlex.quote(str(PurePosixPath(name).parent))}' for name in made.files})
        tidy = 'for d in "$k"/copy.*; do kill -0 "${d##*.}" || rm -rf "$d"; done 2>/dev/null'
        await self._ask(
            f'{tidy}; t=$k/copy.$$; rm -rf "$t"; mkdir -p {" ".join(folders)} || exit; echo idleness:'
        )
        for name, content in made.contents():
            await self._ask(
                f'echo idleness:; head -c {len(content)} >"$t"/{shlex.quote(name)} || exit; echo idleness:'
            )
            for at in range(0, len(content), _CHUNK):
                await self._execution.write(content[at : at + _CHUNK])
            await self._answer()
        place = f'"$k/{made.digest}"'
        await self._ask(
            f'chmod +x "$t/python.sh" "$t/lib/ld.so" && {_UNPACK}&& '
            f'{{ [ -d {place} ] || mv "$t" {place}; }} || exit; rm -rf "$t"; echo idleness:'
        )

    async def _ask(self, line: str) -> str:
        with suppress(RuntimeFailure):  # The read finds out why.
            await self._execution.write(f"{line}\n".encode())
        return await self._answer()

    async def _answer(self) -> str:
        """A login may print a banner first. Nothing follows an answer until we have spoken again."""
        output = b""
        while not (output.endswith(b"\n") and b"idleness:" in output) and len(output) < 2**16:
            if not (data := await self._execution.read()):
                last_words = (self._execution.stderr or output).decode(errors="replace").strip()[-300:]
                if "executable file" in last_words:  # As runc and crun say it.
                    raise Unusable("the workspace has no `sh`")
                raise RuntimeFailure(f"its shell has ended: {last_words or 'it said nothing'}")
            output += data
        if (said := output.rpartition(b"idleness:")[2].decode(errors="replace").strip()) == "small":
            raise Unusable("the workspace may use less than 128 MiB, which leaves no room for a resident")
        return said
