"""The conversion driver, which replaces what the target does not accept."""
