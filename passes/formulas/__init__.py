"""What several files of rules share. Nothing here is a rule."""
