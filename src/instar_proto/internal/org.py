"""The internal API of `org`."""

from instar_proto.org._advice import Tradeoff, Validation
from instar_proto.org._candidate import Candidate, with_context
from instar_proto.org._drift import Drift, analyse_drift
from instar_proto.org._intent import Audience, OrgIntent
from instar_proto.org._matrix import HISTORY, Opinion, Reviewed, ReviewOutcome
from instar_proto.org._parser import Parsed, parse
