"""Typed questions for a model, one to a module, and the one reader of replies."""

from instar_proto.questions._base import Answer, Ask, Prompt, Question

__all__ = ["Answer", "Ask", "Prompt", "Question"]
