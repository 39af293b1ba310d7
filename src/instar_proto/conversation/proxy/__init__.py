"""Standing between a client and its model: what is new in a history, and what may come back.

A host reads a request into `Entry` values, runs `hear` and then an `Answer`, and does its tasks.
"""

from instar_proto.conversation.proxy._answering import Answer
from instar_proto.conversation.proxy._entries import Call, Request
from instar_proto.conversation.proxy._hearing import hear

__all__ = ["Answer", "Call", "Request", "hear"]
