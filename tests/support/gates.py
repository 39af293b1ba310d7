from instar_proto.questions import Answer, Ask
from instar_proto.runtime import Assembly
from instar_proto.sim import Host
from instar_proto.sim._host import Outcome


def scripted_host(model):
    """A host whose model gives one `reply` or `failure`, or is None, and the questions it got."""
    host, asked = Host(Assembly), []

    def answer(task):
        if model is None:
            return Outcome(Answer(failure="no_door"))
        asked.append(task.question)
        return Outcome(Answer(model.get("reply"), model.get("failure")))

    host.handle(Ask, answer)
    return host, asked
