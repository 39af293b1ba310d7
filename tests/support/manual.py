"""The manual's pages and the code in them, today's and each release's."""

import re
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))


class Block(NamedTuple):
    code: str
    page: str
    id: str


def blocks(page, language):
    """`page` is a file, or its text."""
    text = page if isinstance(page, str) else page.read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def is_whole(code):
    """Whether it is a program that runs by itself."""
    return re.search(r"anyio\.run|trio\.run|with Blocking|sim\.simulate|Host\(", code)


def _releases():
    """Each release's files, oldest first. A frozen manual holds only what was new in it."""
    frozen, files = (ROOT / "tests/releases").glob("*.txt"), {}
    for file in sorted(frozen, key=lambda file: [*map(int, re.findall(r"\d+", file.stem))]):
        _, *parts = re.split(r"(?m)^==> (\S+) <==\n", file.read_text())
        files = files | dict(zip(parts[::2], parts[1::2], strict=True))
        yield file.stem, files


RELEASES = dict(_releases())


def documented(language, page=None):
    """Each distinct block of today's manual and the releases', with its page's name and an id."""
    manuals = {"today": {str(each): each.read_text() for each in PAGES}} | RELEASES
    found = {}
    for manual, files in manuals.items():
        for path, text in files.items():
            name = Path(path).name
            # A guide's blocks only run together, which tests/manual/test_guides.py does.
            if page in (None, name) and not path.startswith("docs/guides/"):
                for number, code in enumerate(blocks(text, language), 1):
                    found.setdefault(code, Block(code, name, f"{manual}-{name}-{number}"))
    return list(found.values())


def each_examples(*names):
    """Gives a test `examples`: today's folder, then each release's in which these files differ."""
    copies = {tuple((ROOT / "examples" / name).read_text() for name in names): "today"}
    for release, files in RELEASES.items():
        if all(texts := tuple(files.get(f"examples/{name}") for name in names)):
            copies.setdefault(texts, release)
    return pytest.mark.parametrize("examples", copies.values(), indirect=True)
