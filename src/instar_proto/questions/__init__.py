"""Typed questions for a model, one to a module, and the one reader of replies."""

from instar_proto.questions.base import Answer, Ask, Prompt, Question
from instar_proto.questions.reader import read_object

__all__ = ["Answer", "Ask", "Prompt", "Question", "read_object"]
