"""Scopes: topics that outlive a conversation, and what passes between the two."""
