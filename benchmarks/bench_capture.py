"""What capture costs in prompts and calls, and what it loses, beside the last release.

The models are scripted and time is virtual, so the figures do not depend on the machine.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.conftest import SECOND_RELEASE, source_of

HERE = Path(__file__).parent


@pytest.fixture
def both(release, tmp_path):
    """Runs a load of `capture_loads.py` on this code, and then on the release's."""

    def run(load, source):
        folder = tmp_path / ("now" if source == HERE.parent / "src" else "release")
        folder.mkdir()
        command = [sys.executable, HERE / "capture_loads.py", load]
        env = os.environ | {"PYTHONPATH": str(source)}
        out = subprocess.check_output(command, env=env, cwd=folder)
        return json.loads(out.splitlines()[-1])

    return lambda load, then=release: (run(load, HERE.parent / "src"), run(load, then))


def test_prompt_characters(both, target):
    now, then = both("hundred_turns")
    assert now["items"] == then["items"] == 100
    share = now["characters"] / then["characters"]
    target("capture: prompt characters over 100 turns, against the release", share, at_most=0.6)
    target("capture: model calls a turn", now["calls"] / 100, at_most=2, scale="")
    target("capture: the same, in the release", then["calls"] / 100, scale="")


def test_the_readers_prompt(both, target, tmp_path):
    now, then = both("reading_prompts", source_of(SECOND_RELEASE, tmp_path))
    for items, size in now.items():
        name = f"capture: the reader's prompt among {items} items, against {SECOND_RELEASE}"
        target(name, size / then[items], at_most=1.4)


@pytest.mark.parametrize(
    ("load", "name"),
    [
        ("many_topics", "of 1,000 topics at once, with a 5 s model"),
        ("long_outage", "of 96 messages in a two-day outage"),
    ],
)
def test_nothing_is_lost(both, target, load, name):
    now, then = both(load)
    target(f"capture: lost {name}", now["lost"], at_most=0, scale="")
    target("capture: the same, in the release", then["lost"], scale="")


def test_a_busy_topic(both, target):
    now, then = both("busy_topic")
    name = "capture: median wait at 60 turns a minute, with a 1 s model"
    target(name, now["median"], at_most=2.5, scale="s")
    target("capture: the same, in the release", then["median"], scale="s")


def test_calls_for_a_long_chat(both, target):
    now, then = both("long_chat")
    assert now["items"] == then["items"] == 1000
    target("capture: calls to read 1,000 past messages", now["calls"], at_most=100, scale="")
    target("capture: the same, in the release", then["calls"], scale="")
