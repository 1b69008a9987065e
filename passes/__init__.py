"""The passes. Each takes a module and a target, changes the module, and logs to it."""
