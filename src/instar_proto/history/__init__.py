"""The record of each conversation: what was said and done in it, once and in order.

It is part of the topic's machine, so its rows commit with the steps that they come from. Every
area reads it through this package, and none keeps a message of its own.
"""

from instar_proto.history._echoes import ForgetEchoes, ForgetMessage
from instar_proto.history._rows import Verdict
from instar_proto.history._search import search

__all__ = ["ForgetEchoes", "ForgetMessage", "Verdict", "search"]
