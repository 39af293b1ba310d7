"""The record of each conversation: what was said and done in it, once and in order.

It is part of the topic's machine, so its rows commit with the steps that they come from. Every
area reads it through this package, and none keeps a message of its own.
"""

from instar_proto.history._echoes import Echoes, ForgetEchoes, ForgetMessage
from instar_proto.history._history import Cursors, Followed, History, Recorded, Retention
from instar_proto.history._prompts import ModelCall
from instar_proto.history._rows import (
    Briefed,
    Called,
    Checked,
    Drafted,
    Entry,
    Figures,
    Reading,
    Remark,
    TurnRow,
    Verdict,
)
from instar_proto.history._search import Found, search

__all__ = [
    "Briefed",
    "Called",
    "Checked",
    "Cursors",
    "Drafted",
    "Echoes",
    "Entry",
    "Figures",
    "Followed",
    "ForgetEchoes",
    "ForgetMessage",
    "Found",
    "History",
    "ModelCall",
    "Reading",
    "Recorded",
    "Remark",
    "Retention",
    "TurnRow",
    "Verdict",
    "search",
]
