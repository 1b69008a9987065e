"""The passes, and the drivers and rules that they run."""
