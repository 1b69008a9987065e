"""What a target accepts, and how options and files describe one."""
