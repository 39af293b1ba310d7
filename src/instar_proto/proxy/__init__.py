"""Standing between a client and its model: what is new in a history, and what may come back.

A host reads a request into `Entry` values, runs `hear` and then an `Answer`, and does its tasks.
"""

from instar_proto.proxy._answer import Answer
from instar_proto.proxy._receiving import hear
from instar_proto.proxy._request import Call, Request

__all__ = ["Answer", "Call", "Request", "hear"]
