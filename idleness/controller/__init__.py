"""Acting on the decisions, through the ports. `controller` is the way in."""
