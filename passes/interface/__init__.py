"""The changes to a model's inputs and outputs."""
