"""The manual's pages, and the code in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def is_whole(code):
    """Whether it is a program that runs by itself."""
    return re.search(r"anyio\.run|trio\.run|with Blocking|sim\.simulate|Host\(", code)
