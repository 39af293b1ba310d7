import subprocess
import sys

TIMED = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"


def import_seconds(module):
    """The best of several fresh processes, the first of which caches the bytecode."""
    command = [sys.executable, "-c", TIMED.format(module)]
    return min(float(subprocess.check_output(command)) for _ in range(9))


def test_importing(target):
    base = import_seconds("msgspec")
    target(
        "import: instar_proto, against msgspec", import_seconds("instar_proto") / base, at_most=2
    )
    for module in ("instar_proto.topics", "instar_proto.conversation", "instar_adapters.instar"):
        target(f"import: {module}, against msgspec", import_seconds(module) / base)
