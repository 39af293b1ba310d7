"""Forgetting a topic, a message, an item or a person, within the topics."""
