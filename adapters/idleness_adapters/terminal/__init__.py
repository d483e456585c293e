"""An agent in a terminal: the pty that it runs in, what it shows there, and its sleep."""
