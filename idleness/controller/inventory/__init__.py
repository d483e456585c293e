"""Keeping the records true to what a runtime sees."""
