"""Cline. It chooses its tools when it loads a session, always as for `act`, whatever mode is then set."""

from idleness_adapters.acp.dialects import Dialect


class Cline(Dialect):
    name = "cline"
    shell_keeps_folder = shell_keeps_variables = False
    lost_modes = ("plan",)
