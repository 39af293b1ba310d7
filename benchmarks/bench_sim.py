import time

from instar_proto import sim


def test_a_simulated_event(unit, target):
    start = time.process_time()
    report = sim.simulate(0, 10)
    cost = (time.process_time() - start) / report.events
    target("sim: an event, with every check on", cost / unit, at_most=1500, scale="U")
