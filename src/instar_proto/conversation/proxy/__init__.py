"""Standing between a client and its model: what is new in a history, and what may come back.

A host reads a request into `Entry` values, runs `hear` and then `answer`, and performs `Forward`.
"""

from instar_proto.conversation._notes import NOT_SENT
from instar_proto.conversation._sent_notes import Note
from instar_proto.conversation.proxy._answering import Forward, Served, answer
from instar_proto.conversation.proxy._entries import Call, Entry, Link, Request
from instar_proto.conversation.proxy._hearing import Mask, claim, hear
from instar_proto.conversation.proxy._keys import KeyLimits
from instar_proto.conversation.proxy._links import keep_link, link_of

__all__ = [
    "NOT_SENT",
    "Call",
    "Entry",
    "Forward",
    "KeyLimits",
    "Link",
    "Mask",
    "Note",
    "Request",
    "Served",
    "answer",
    "claim",
    "hear",
    "keep_link",
    "link_of",
]
