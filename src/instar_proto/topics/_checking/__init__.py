"""The check of a draft or a tool call against a topic's items."""
