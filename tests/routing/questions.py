"""Questions that stand in for other areas', so that these tests need only routing."""

from instar_proto.questions.confirmation import Confirmation


class Gate(Confirmation, frozen=True):
    component = "permission-intent"


class Background(Confirmation, frozen=True):
    component = "topic-extraction"


SECRET_TEXT = "the launch code is tangerine"
PLAIN = Confirmation(SECRET_TEXT, "yes")
GATE = Gate(SECRET_TEXT, "yes")
BACKGROUND = Background(SECRET_TEXT, "yes")
YES = {"verdict": "positive"}
