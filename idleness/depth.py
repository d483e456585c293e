"""The public name of the rule that chooses between a stop and a freeze."""

from idleness.decisions.depth import choose_depth

__all__ = ["choose_depth"]
