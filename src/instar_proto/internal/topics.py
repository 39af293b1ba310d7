"""The internal API of `topics`."""

from instar_proto.topics._capture import flows as capture_flows
from instar_proto.topics._capture import report
from instar_proto.topics._capture.backlog import MOST_IN_PARTS
from instar_proto.topics._capture.batches import shortened
from instar_proto.topics._capture.flows import Backfilled
from instar_proto.topics._capture.report import BacklogReport
from instar_proto.topics._checking import flows as checking_flows
from instar_proto.topics._checking.context import Occasion, context_for
from instar_proto.topics._checking.verdict import is_complete, unchecked
from instar_proto.topics._items.confirmations import AnswerResult, AskResult, OpenQuestion
from instar_proto.topics._items.embedding import embed_stored, try_embedder
from instar_proto.topics._items.evidence import Evidence, Ref
from instar_proto.topics._scopes import flows as reads
from instar_proto.topics._scopes.writes import origin
from instar_proto.topics._search import (
    KINDS,
    MAX_MESSAGES,
    Hit,
    Kind,
    MessageView,
    latest,
    messages,
    search,
    search_messages,
    undecided,
)
