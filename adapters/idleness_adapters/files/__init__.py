"""The files that we keep or read on this machine."""
