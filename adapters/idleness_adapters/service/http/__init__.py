"""The HTTP API. It translates requests into calls on a fleet, and holds no rule."""
