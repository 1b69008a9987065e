"""Runs a source and its compiled form side by side."""
