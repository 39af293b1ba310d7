"""Capture: how a topic's messages are taken in, read by a model and turned into evidence."""
