"""Tool calls: the check of one, running it once, and holding it for a person."""
