"""The fleet service: its API, its gateway and its status page."""
