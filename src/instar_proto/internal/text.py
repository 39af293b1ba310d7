"""The internal API of `text`."""

from instar_proto._query import Query
from instar_proto._terms import terms_of
from instar_proto._topic_tags import in_scope
