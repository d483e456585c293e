"""Calling a service."""
