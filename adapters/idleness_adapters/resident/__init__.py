"""The proxy as a daemon beside its agent, whose clients come and go. Keep this empty, for `bridge`."""
