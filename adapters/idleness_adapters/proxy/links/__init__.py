"""The ways in which frames reach a client or an agent: what implements `Link` and `Launcher`."""
