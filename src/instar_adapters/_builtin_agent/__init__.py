"""The agent that `[agent]` names: a model, or a URL of the user's."""
