"""Notes: the briefing, for an agent whose history somebody else keeps and sends again."""
