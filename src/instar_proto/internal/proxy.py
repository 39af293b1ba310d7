"""The internal API of `proxy`."""

from instar_proto._notes.machine import Note
from instar_proto._proxy.answer import (
    Answer,
    Close,
    Forward,
    MoreCalls,
    ReleaseCalls,
    Served,
    as_sent,
)
from instar_proto._proxy.keys import KeyLimits
from instar_proto._proxy.links import link_of, rewritten_items
from instar_proto._proxy.notes import RequestNotes
from instar_proto._proxy.receiving import Mask, Received, claim, receive_request
from instar_proto._proxy.request import Call, Entry, Link, Request
