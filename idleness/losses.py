"""What a stop can lose."""

from enum import StrEnum


class Loss(StrEnum):
    # Nobody could bring these back, so they are kept for as long as it takes.
    CONVERSATION = "conversation"
    """One that the agent cannot reopen."""
    TIMER = "timer"
    QUESTION = "question"
    """One that a person has yet to answer."""
    UNSEEN = "unseen"
    """Whatever lives where the agent's command only leads, such as in a container. It cannot be frozen."""
    DRAFT = "draft"
    """What a person has typed in a terminal, and not yet sent."""

    # These are kept for `max_frozen`, unless `may_lose` names them.
    PERMISSION = "permission"
    """An answer of "always"."""
    MCP_STATE = "mcp_state"
    SHELL = "shell"
    """A shell's folder or variables."""
    SERVER = "server"
    JOB = "job"

    SETTING = "setting"
    """What a person may have chosen in a terminal program's own menus. It is kept for `max_frozen`."""

    PROCESS = "process"
    """Only in what 0.1.0 stored: a job or a server."""

    @property
    def for_good(self) -> bool:
        return self in (Loss.CONVERSATION, Loss.TIMER, Loss.QUESTION, Loss.UNSEEN, Loss.DRAFT)


NAMED = (Loss.PERMISSION, Loss.MCP_STATE, Loss.SHELL, Loss.SERVER, Loss.JOB)
"""Those that an operator may accept."""
