"""The rewrites of legal operators, which run on the greedy driver."""
