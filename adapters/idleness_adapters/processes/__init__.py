"""Measuring, freezing and ending this machine's processes."""
