"""The internal API of `proxy`."""

from instar_proto._notes.machine import Note
from instar_proto.proxy._answer import Close, Forward, Further, Release, Served, as_sent
from instar_proto.proxy._keys import KeyLimits
from instar_proto.proxy._links import link_of, rewritten_items
from instar_proto.proxy._notes import Noting
from instar_proto.proxy._receiving import Heard, Mask, claim
from instar_proto.proxy._request import Entry, Link

__all__ = [
    "Close",
    "Entry",
    "Forward",
    "Further",
    "Heard",
    "KeyLimits",
    "Link",
    "Mask",
    "Note",
    "Noting",
    "Release",
    "Served",
    "as_sent",
    "claim",
    "link_of",
    "rewritten_items",
]
