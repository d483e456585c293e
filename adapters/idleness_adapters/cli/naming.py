"""Which workspace is meant: by its name, by the start of its name, or by standing in its folder."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from idleness import Invalid, NotFound, Refused
from idleness_adapters.cli.common import plain
from idleness_adapters.fleet.ports import Fleet
from idleness_adapters.text import explaining

_HERE = "."
OWN = "IDLENESS_WORKSPACE"
"""A proxy sets this for its agent."""

_LISTED = 6


async def meant(fleet: Fleet, name: str | None, *, exactly: bool = False) -> str:
    """Its id. A guess is too little for what cannot be undone, so that asks for the name `exactly`."""
    if name is None and os.environ.get(OWN) and not exactly:
        return os.environ[OWN]
    if name is None or name == _HERE:
        found = await here(fleet)
        if exactly:
            raise Invalid("WORKSPACE", f"this needs its whole name{await _such_as(fleet, found)}")
        return await the_one(
            fleet, found, "no agent on this machine works in this folder, so name a workspace"
        )
    try:
        await fleet.holds(name)  # The one read that a workspace's own token may make.
    except NotFound as error:
        found = await _standing_for(fleet, name)
        if not found:
            raise
        if exactly:
            raise NotFound(f"{error}, and this needs a whole name{await _such_as(fleet, found)}") from None
        return await the_one(fleet, found, str(error))
    return name


async def the_one(fleet: Fleet, found: Sequence[str], if_none: str, field: str = "WORKSPACE") -> str:
    if len(found) != 1:
        raise Invalid(field, f"name one of: {await _listed(fleet, found)}" if found else if_none)
    return found[0]


async def beginning_with(fleet: Fleet, start: str, limit: int) -> list[str]:
    """Those whose proxy has ended count only if there is no other."""
    for ended in False, True:
        if found := [
            id for id in await fleet.ids(after=start, ended=ended, limit=limit) if id.startswith(start)
        ]:
            break
    return found


async def here(fleet: Fleet) -> list[str]:
    """The running proxies whose folder is this one, or else the nearest above it."""
    folders = {id: os.path.realpath(each.folder) for id, each in (await fleet.proxies()).items()}
    for folder in (cwd := Path.cwd()), *cwd.parents:
        if found := [id for id, its in folders.items() if its == str(folder)]:
            return found
    return []


async def _standing_for(fleet: Fleet, start: str) -> list[str]:
    """The name of a deleted workspace stands for no other: a script that asks for `w1` never means `w10`."""
    with suppress(Refused):  # This token may not list them.
        if start and not await fleet.runs(start, archived=True, limit=1):
            return await beginning_with(fleet, start, _LISTED + 1)
    return []


async def _such_as(fleet: Fleet, found: Sequence[str]) -> str:
    return f": {await _listed(fleet, found)}" if found else ""


async def _listed(fleet: Fleet, found: Sequence[str]) -> str:
    """With their agents, because names in one folder differ only by chance."""
    agents = {id: explaining.agent_name(each.agent) for id, each in (await fleet.proxies()).items()}
    named = (f"{id} ({agents[id]})" if agents.get(id) else id for id in found[:_LISTED])
    return plain(", ".join(named)) + ", and more" * (len(found) > _LISTED)
