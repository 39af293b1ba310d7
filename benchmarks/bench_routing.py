from benchmarks.timing import seconds
from instar_proto.machine import Done
from instar_proto.questions.confirmation import Confirmation
from instar_proto.routing import DoorResult, RoutingSettings
from instar_proto.routing.events import Call
from instar_proto.routing.machine import Router


def test_routing_a_call_that_succeeds(unit, target):
    """The route's look-up, both events, and the deadline that a host reads after each."""
    settings = RoutingSettings(order=("openai:m", "anthropic", "claude-code"))
    router, question = Router(settings.policy()), Confirmation("We use Postgres.", "yes")
    result = DoorResult("ok", "{}", input_tokens=100, output_tokens=10)

    def route():
        [attempt] = router.handle(Call("id", question, settings.route_of(question)), 0.0)
        assert router.deadline
        *_, resolve = router.handle(Done(attempt.id, result), 1.0)
        assert router.deadline is None and resolve.value.text

    target("routing: a call that succeeds", seconds(route, 2000) / unit, at_most=300, scale="U")
