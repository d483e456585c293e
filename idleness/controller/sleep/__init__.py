"""One sleep through its gates, and one wake."""
