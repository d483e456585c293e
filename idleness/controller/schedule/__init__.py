"""Waiting for what is due, and starting it."""
