"""The tutorial, followed as a reader would: its files saved, and its commands typed."""

import os
import re
import shlex
import subprocess
from contextlib import contextmanager

import httpx
import pytest

from tests.support import warm
from tests.support.manual import RELEASES, ROOT

FILE_NAME = re.compile(r"(?:#|<!--) (Add to )?([\w-]+\.\w+)( -->)?\n")


def start(folder, env, command, **options):
    program, *arguments = shlex.split(command)
    module = ["-m", "instar_adapters.cli"] if program == "instar-proto" else []
    return subprocess.Popen(
        [warm.python(), *module, *arguments],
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


def steps_of(page):
    return tuple(re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE))


def tutorials():
    """Today's, and each release's that has the reader type something else."""
    pages = {"today": (ROOT / "docs/tutorial.md").read_text()}
    pages |= {name: files.get("docs/tutorial.md", "") for name, files in RELEASES.items()}
    distinct = {}
    for name, page in pages.items():
        if typed := "".join(
            "".join(re.findall(r"(?m)^\$ .*", block)) if language == "console" else block
            for language, block in steps_of(page)
        ):
            distinct.setdefault(typed, name)
    return list(distinct.values())


def follow(folder, env, page, *, is_as_shown):
    call_id = ""
    for language, block in steps_of(page):
        if language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
                out = output_of(folder, env, command.replace("CALL_ID", call_id))
                call_id = out.split()[0] if command.endswith("calls list") else call_id
                if is_as_shown:
                    assert_shown(shown.replace("CALL_ID", call_id), out)
        elif language != "sh":
            is_added, name, _ = FILE_NAME.match(block).groups()
            with (folder / name).open("a" if is_added else "w") as file:
                file.write(block)


@pytest.mark.parametrize("examples", tutorials(), indirect=True)
def test_each_step_runs_and_prints_what_todays_page_shows(tmp_path, examples):
    root = examples.parent
    with serving(root, None, "python examples/stand_in_model.py 0") as url:
        env = os.environ | {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"}
        follow(tmp_path, env, (root / "docs/tutorial.md").read_text(), is_as_shown=root == ROOT)
        with serving(tmp_path, env, "instar-proto serve --port 0 --json") as service:
            link = output_of(tmp_path, env, f"instar-proto login --url {service}")
            address, key = link.strip().split("?key=")
            with httpx.Client(follow_redirects=True, timeout=60) as browser:
                page = browser.post(address, data={"key": key}).text
    assert "Frankfurt" in page
