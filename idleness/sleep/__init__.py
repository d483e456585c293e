"""Putting workspaces to sleep and waking them. `controller` is the way in."""
