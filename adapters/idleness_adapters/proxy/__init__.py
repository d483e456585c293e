"""The proxy: it stands between one client and its agent, and lets the agent sleep unnoticed.

`Proxy` owns nothing that belongs to a whole process, so a service can host many. It meets the world only
through `ports`. Its `dispatcher` passes the client's frames on, or keeps them in the `inbox` while the
`supervisor` moves through the `states` of a wake, which ends in `restoring`.
"""
