"""Forgetting across all areas: a topic, a message, an item or a person."""
