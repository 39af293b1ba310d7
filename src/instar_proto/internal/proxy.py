"""The internal API of `proxy`."""

from instar_proto.conversation.proxy._answering import (
    Close,
    Forward,
    Further,
    Release,
    Served,
    as_sent,
)
from instar_proto.conversation.proxy._entries import Entry, Link
from instar_proto.conversation.proxy._hearing import Heard, Mask, claim
from instar_proto.conversation.proxy._keys import KeyLimits
from instar_proto.conversation.proxy._links import link_of, rewritten_items
from instar_proto.conversation.proxy._noting import Noting

__all__ = [
    "Close",
    "Entry",
    "Forward",
    "Further",
    "Heard",
    "KeyLimits",
    "Link",
    "Mask",
    "Noting",
    "Release",
    "Served",
    "as_sent",
    "claim",
    "link_of",
    "rewritten_items",
]
