"""The Agent Client Protocol: an observer with no I/O, and the stdio proxy that is built on it."""
