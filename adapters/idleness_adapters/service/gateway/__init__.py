"""The gateway: proxies that the service hosts, for agents that run in its workspaces.

The connection outlives a sleep, and the agent outlives the connection. A `Host` is one attachment: the same
`Proxy` that `idleness run` is, between a `Seat`, which clients take in turn, and the runtime's launcher. The
`Gateway` keeps a replica's hosts, and finds the replica that has any other.
"""
