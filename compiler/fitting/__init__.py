"""Finds out what a consumer takes, by giving it models and looking at its answers."""
