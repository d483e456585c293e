"""Every error that the library raises, or that a runtime raises to it."""

from enum import StrEnum

from idleness.durations import Duration


class IdlenessError(Exception):
    """The base of our errors. The message is fit to show to a user."""


class NotFound(IdlenessError):
    """No such workspace, session, hold, task or run."""


class Invalid(IdlenessError):
    """The request makes no sense, whatever the state."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field
        self.problem = problem


class Refused(IdlenessError):
    """The request does not fit the present state. Nothing was changed."""


class ClaimLost(IdlenessError):
    """Another run has taken the workspace over, so this one may record nothing more."""


class Conflict(IdlenessError):
    """A record changed between its read and its write. Read it again."""


class StoreError(IdlenessError):
    """The store cannot be used. A write that ends in this error may or may not have been made."""


class UnreadableRecord(StoreError):
    """One stored record does not parse. The rest of the store may be fine."""

    def __init__(self, message: str, position: tuple[str | int, str] | None = None, version: int = 0) -> None:
        super().__init__(message)
        self.position = position
        """From `Store.find`: the `Query.after` that passes over it."""
        self.version = version
        """What a write in its place must name."""


class Cause(StrEnum):
    """What stands in a runtime's way. These are our own words, so they can be stored, and shown by `why`."""

    UNREACHABLE = "unreachable"
    FORBIDDEN = "forbidden"
    MISSING = "missing"

    REMOVED_ON_STOP = "removed_on_stop"
    TEMPORARY_MOUNT = "temporary_mount"
    FOLDER_NOT_KEPT = "folder_not_kept"
    NO_VOLUME = "no_volume"
    VOLUME_DELETED_ON_STOP = "volume_deleted_on_stop"
    SEVERAL_REPLICAS = "several_replicas"

    VOLUME_LOST = "volume_lost"
    NO_POD = "no_pod"
    UNSCHEDULABLE = "unschedulable"
    CANNOT_PULL = "cannot_pull"
    CANNOT_START = "cannot_start"
    CRASHING = "crashing"
    NOT_READY = "not_ready"

    FILE_LOCKED = "file_locked"

    @property
    def passes(self) -> bool:
        """Whether it often ends with nobody's help, as when an autoscaler adds a node."""
        return self in (Cause.NO_POD, Cause.UNSCHEDULABLE, Cause.CRASHING, Cause.NOT_READY)

    @classmethod
    def of(cls, error: Exception | None) -> "Cause | None":
        return error.cause if isinstance(error, RuntimeFailure) else None


class RuntimeFailure(IdlenessError):
    """A runtime call failed. The message goes to the log alone, never into a receipt. The `cause` does."""

    def __init__(self, message: str = "", *, retry_after: Duration = 0, cause: Cause | None = None) -> None:
        super().__init__(message)
        self.retry_after, self.cause = retry_after, cause


class Busy(RuntimeFailure):
    """From `stop`: the workspace is working, and nothing was stopped."""


class Degraded(RuntimeFailure):
    """From `verify`: the snapshot reads back, but is incomplete."""


class Fenced(RuntimeFailure):
    """From `stop` or `wake`: the runtime has already seen a newer fencing token."""


class StillAsleep(RuntimeFailure):
    """From `wake`: it failed, and nothing at all is running. Raise it only if you can be sure."""
