"""Every error that the library raises, or that a runtime raises to it."""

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

    def __init__(self, message: str, position: tuple[str | int, str] | None = None) -> None:
        super().__init__(message)
        self.position = position
        """From `Store.find`: the `Query.after` that passes over it."""


class RuntimeFailure(IdlenessError):
    """A runtime call failed. The message goes to the log alone, never into a receipt."""

    def __init__(self, message: str = "", *, retry_after: Duration = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Busy(RuntimeFailure):
    """From `stop`: the workspace is working, and nothing was stopped."""


class Degraded(RuntimeFailure):
    """From `verify`: the snapshot reads back, but is incomplete."""


class Fenced(RuntimeFailure):
    """From `stop` or `wake`: the runtime has already seen a newer fencing token."""


class StillAsleep(RuntimeFailure):
    """From `wake`: it failed, and nothing at all is running. Raise it only if you can be sure."""
