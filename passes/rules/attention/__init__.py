"""Attention, and the operators that transformers and their relatives put around it."""
