"""Puts coding-agent workspaces to sleep when, and only when, they are idle, and wakes them on demand.

The public API is what this module exports, with `idleness.signals`, `idleness.depth` and `idleness.testing`.
"""

from idleness.controller.controller import SleepController
from idleness.controller.limits import Limits
from idleness.controller.sleep.gates import Gates
from idleness.decisions.classifier import Evidence, classify_session_idleness
from idleness.decisions.depth import Depth
from idleness.decisions.verdict import Blocker, Reason, Verdict
from idleness.errors import (
    Busy,
    Cause,
    ClaimLost,
    Conflict,
    Degraded,
    Fenced,
    IdlenessError,
    Invalid,
    NotFound,
    Refused,
    RuntimeFailure,
    StillAsleep,
    StoreError,
)
from idleness.evidence.effort import Effort
from idleness.evidence.leases import Lease
from idleness.evidence.ledger import fold
from idleness.evidence.reports import Report
from idleness.evidence.session import Activity, Session
from idleness.policy import Policy, SleepMode
from idleness.ports import (
    Call,
    Clock,
    Inventory,
    Presence,
    Runtime,
    Saved,
    Sighting,
    Store,
    SystemClock,
    TaskLookup,
)
from idleness.question import Question
from idleness.records.retention import Retention
from idleness.records.runs import Phase, Run, SleepRefused
from idleness.records.selection import Selection
from idleness.records.states import State
from idleness.records.tasks import Task, TaskStatus
from idleness.records.waits import Wait
from idleness.records.workspace import Workspace

classifySessionIdleness = classify_session_idleness

__all__ = [
    "Activity",
    "Blocker",
    "Busy",
    "Call",
    "Cause",
    "ClaimLost",
    "Clock",
    "Conflict",
    "Degraded",
    "Depth",
    "Effort",
    "Evidence",
    "Fenced",
    "Gates",
    "IdlenessError",
    "Invalid",
    "Inventory",
    "Lease",
    "Limits",
    "NotFound",
    "Phase",
    "Policy",
    "Presence",
    "Question",
    "Reason",
    "Refused",
    "Report",
    "Retention",
    "Run",
    "Runtime",
    "RuntimeFailure",
    "Saved",
    "Selection",
    "Session",
    "Sighting",
    "SleepController",
    "SleepMode",
    "SleepRefused",
    "State",
    "StillAsleep",
    "Store",
    "StoreError",
    "SystemClock",
    "Task",
    "TaskLookup",
    "TaskStatus",
    "Verdict",
    "Wait",
    "Workspace",
    "classifySessionIdleness",
    "classify_session_idleness",
    "fold",
]
