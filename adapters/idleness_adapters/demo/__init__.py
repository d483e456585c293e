"""`idleness demo`, and the small agent that it wraps."""
