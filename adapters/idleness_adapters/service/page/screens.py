"""What the status page shows on each of its two screens. These shapes are the page's own, and no API."""

import dataclasses
from enum import StrEnum, auto
from typing import Any

from idleness import Policy, Run, Selection, State, Workspace
from idleness.durations import format_duration
from idleness.records.queries import Listing
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.service.page.timeline import timeline
from idleness_adapters.text import counts, explaining, history, policies, troubles
from idleness_adapters.text.views import WorkspaceView

ROWS = 50
_MAIN_SETTINGS = "idle_after", "sleep_mode", "lease", "ceiling", "max_work"
_READS = 3


class Show(StrEnum):
    ALL = auto()
    WORKING = auto()
    IDLE = auto()
    ASLEEP = auto()
    FLAGGED = auto()
    PREPARING = auto()
    STOPPING = auto()
    WAKING = auto()
    MISSING = auto()
    ENDED = auto()


_SELECTIONS = {
    Show.ALL: Selection(ended=False),
    Show.WORKING: Selection(working=True),
    Show.IDLE: Selection(working=False),
    Show.ASLEEP: Selection(state=State.ASLEEP, ended=False, missing=False),
    Show.FLAGGED: Selection(flagged=True, ended=False),
    Show.PREPARING: Selection(state=State.PREPARING, missing=False),
    Show.STOPPING: Selection(state=State.STOPPING, missing=False),
    Show.WAKING: Selection(state=State.WAKING, missing=False),
    Show.MISSING: Selection(missing=True, ended=False),
    Show.ENDED: Selection(ended=True),
}


async def fleet_screen(
    fleet: LocalFleet, show: Show = Show.ALL, find: str = "", after: str | None = None
) -> dict[str, Any]:
    """One page of rows. Among all, ended proxies are listed only when somebody looks for them."""
    chosen = dataclasses.replace(Selection() if show is Show.ALL and find else _SELECTIONS[show], text=find)
    summary, freed = await fleet.summary(), await fleet.memory_freed()
    found = await fleet.workspaces(chosen, after=after, limit=ROWS + 1)
    if found.unreadable:  # Reading them has flagged them.
        summary = await fleet.summary()
    whole = after is None and found.next is None
    return {
        "show": show,
        "find": find,
        "counts": {
            **summary.conditions,
            Show.ALL: sum(summary.states.values()),
            Show.FLAGGED: summary.flagged,
            Show.ENDED: summary.ended,
        },
        "paused": summary.paused,
        "totals": counts.totals(summary),
        "matches": find and counts.matches(len(found) if whole else await fleet.count(chosen)),
        "freed": freed and explaining.size(freed),
        "unreadable": found.unreadable,
        "rows": [_row(view) for view in found[:ROWS]],
        "next": found[ROWS - 1].id if len(found) > ROWS else found.next,
    }


async def workspace_screen(fleet: LocalFleet, id: str) -> dict[str, Any]:
    workspace, runs = await _with_its_runs(fleet, id)
    view, policy = (
        await fleet.view(workspace),
        fleet.controller.policy_of(workspace),
    )
    said = explaining.explain(view, runs)
    changed = [name for name, value in policy if value != Policy.model_fields[name].default]
    awake = explaining.condition(view) == State.AWAKE
    return {
        **_row(view),
        **said.to_dict(),
        "remarks": [*said.remarks, *(f"Run {id} cannot be read." for id in runs.unreadable)],
        "labels": view.labels,
        "policy": policies.describe(policy, [*_MAIN_SETTINGS, *changed]),
        "possible": {
            "sleep": awake and not policy.observe,
            "wake": explaining.condition(view) in set(State) and not awake,
            "retry": troubles.may_retry(view),
            "delete": troubles.may_delete(view),
        },
        "retries": troubles.to_retry(view, runs),
        "silence": troubles.not_answering(view),
        "unsaved": explaining.unsaved(view, runs),
        "woken": workspace.woken,
        "timeline": timeline(workspace, view, runs, policy).to_dict(),
        "runs": [_run(run) for run in runs],
    }


async def _with_its_runs(fleet: LocalFleet, id: str) -> tuple[Workspace, Listing[Run]]:
    """As of one moment, or a run that ends between the two reads would contradict the state."""
    await fleet.retire_dead_proxies()
    workspace = await fleet.controller.workspaces.get(id)
    for _ in range(_READS):
        before, runs = workspace, await fleet.controller.runs(id, limit=explaining.RUNS)
        workspace = await fleet.controller.workspaces.get(id)
        if (workspace.state, workspace.custody.fence, bool(workspace.custody.claim)) == (
            before.state,
            before.custody.fence,
            bool(before.custody.claim),
        ):
            break
    return workspace, runs


def _row(view: WorkspaceView) -> dict[str, Any]:
    return {
        "id": view.id,
        "name": view.name,
        "group": view.group,
        "agent": explaining.agent(view),
        "connected": explaining.connected(view),
        "folder": explaining.folder(view),
        "memory": "" if view.memory is None else explaining.size(view.memory),
        "condition": explaining.condition(view),
        "activity": explaining.activity(view),
        "flagged": view.attention is not None,
        # Beside "working" or "idle", a bare age would seem to be theirs.
        "for": "awake " * (view.state is State.AWAKE) + format_duration(view.now - view.state_since),
        "sleeps": view.sleeps,
        "slept": format_duration(view.slept_for),
        "losses": view.losses,
        "why": explaining.in_brief(view),
    }


def _run(run: Run) -> dict[str, Any]:
    return {
        "id": run.id,
        "at": run.at,
        "kind": run.kind,
        "title": history.title(run),
        "phase": history.phase(run),
        "finished": run.finished,
        "lost": bool(run.lost),
        "outcome": history.outcome(run),
        "receipts": [
            (
                history.ACTIONS[each.action],
                history.status(run, each),
                history.took(each),
                history.grounds(each),
            )
            for each in run.receipts
        ],
    }
