"""Pi, through `pi-acp`."""

from idleness_adapters.acp.dialects import Dialect


class Pi(Dialect):
    name = "pi-acp"
    shell_keeps_folder = shell_keeps_variables = False
