"""The shapes of their results. Where a function is in doubt, it raises Unknown."""
