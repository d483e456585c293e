"""The runtimes that a service can be configured with. None is ever supplied through the API."""
