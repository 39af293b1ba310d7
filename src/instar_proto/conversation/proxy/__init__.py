"""Standing between a client and its model: what is new in a history, and what may come back.

A host reads a request into `Entry` values, runs `hear` and then an `Answer`, and does its tasks.
"""

from instar_proto.conversation._notes import NOT_SENT
from instar_proto.conversation._sent_notes import Note
from instar_proto.conversation.proxy._answering import (
    Answer,
    Close,
    Forward,
    Further,
    Release,
    Served,
    as_sent,
)
from instar_proto.conversation.proxy._entries import Call, Entry, Link, Request
from instar_proto.conversation.proxy._hearing import Mask, claim, hear
from instar_proto.conversation.proxy._keys import KeyLimits
from instar_proto.conversation.proxy._links import link_of, rewritten_items

__all__ = [
    "NOT_SENT",
    "Answer",
    "Call",
    "Close",
    "Entry",
    "Forward",
    "Further",
    "KeyLimits",
    "Link",
    "Mask",
    "Note",
    "Release",
    "Request",
    "Served",
    "as_sent",
    "claim",
    "hear",
    "link_of",
    "rewritten_items",
]
