"""The tutorial, followed as a reader would: its files saved, and its commands typed."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from tests.support.manual import ROOT

FILE_NAME = re.compile(r"(?:#|<!--) (Add to )?([\w-]+\.\w+)( -->)?\n")


def start(folder, env, command, **options):
    program, *arguments = shlex.split(command)
    module = ["-m", "instar_adapters.cli"] if program == "instar-proto" else []
    return subprocess.Popen(
        [sys.executable, *module, *arguments],
        cwd=folder,
        env=env,
        stdout=subprocess.PIPE,
        text=True,
        **options,
    )


def output_of(folder, env, command):
    with start(folder, env, command, stderr=subprocess.PIPE) as process:
        out, err = process.communicate()
    assert (process.returncode, err) == (0, ""), command
    return out


@contextmanager
def serving(folder, env, command):
    with start(folder, env, command) as process:
        try:
            yield re.search(r"http://[\w.:/]+", process.stdout.readline())[0]
        finally:
            process.terminate()


def assert_shown(shown, out):
    """`...` stands for any text. Notices come from the background, so in no fixed place."""

    if "notice for" in shown:
        shown, out = ("".join(sorted(text.splitlines(True))) for text in (shown, out))
    parts = re.split(r"(?m)^\.\.\.\n|\.\.\.", shown)
    assert re.fullmatch("(?s:.*)".join(map(re.escape, parts)), out), out


def follow(folder, env):
    page, call_id = (ROOT / "docs/tutorial.md").read_text(), ""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
                out = output_of(folder, env, command.replace("CALL_ID", call_id))
                call_id = out.split()[0] if command.endswith("calls list") else call_id
                assert_shown(shown.replace("CALL_ID", call_id), out)
        elif language != "sh":
            is_added, name, _ = FILE_NAME.match(block).groups()
            with (folder / name).open("a" if is_added else "w") as file:
                file.write(block)


@pytest.mark.timeout(300)
def test_each_step_prints_what_the_page_shows(tmp_path):
    with serving(ROOT, None, "python examples/stand_in_model.py 0") as url:
        env = os.environ | {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"}
        follow(tmp_path, env)
        with serving(tmp_path, env, "instar-proto serve --port 0 --json") as service:
            link = output_of(tmp_path, env, f"instar-proto login --url {service}")
            address, key = link.strip().split("?key=")
            with httpx.Client(follow_redirects=True) as browser:
                page = browser.post(address, data={"key": key}).text
    assert "Frankfurt" in page
