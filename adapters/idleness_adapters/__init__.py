"""The world: ACP, stores, runtimes, HTTP and the command line. It imports `idleness`, never the reverse."""
