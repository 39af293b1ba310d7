"""Typed questions for a model, a module for each subject, and the one reader of replies."""

from instar_proto.questions._base import Answer, Ask, Prompt, Question

__all__ = ["Answer", "Ask", "Prompt", "Question"]
