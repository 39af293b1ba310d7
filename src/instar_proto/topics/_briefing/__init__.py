"""The briefing: choosing items and earlier messages, and writing them out for the agent."""
