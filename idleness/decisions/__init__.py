"""Whether to sleep, and how deeply. Pure functions of the evidence."""
