"""Freeze a release's documented programs, for the tests to run against every later one.

    python scripts/freeze_manual.py VERSION [CHECKOUT]

Only what no earlier release had is written: blocks of code, examples, and the steps of the
tutorial and the guides.
"""

import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.manual import RELEASES, ROOT

FENCED = re.compile(r"^```(\w+)\n.*?^```\n", re.DOTALL | re.MULTILINE)
RUN = ("python", "toml", "sh", "console")


def new_files(checkout: Path) -> dict[str, str]:
    earlier = {(path, text) for files in RELEASES.values() for path, text in files.items()}
    latest = next(reversed(RELEASES.values()), {})
    found = {}
    for page in [checkout / "README.md", *sorted(checkout.glob("docs/**/*.md"))]:
        # A tutorial's or a guide's steps only run together.
        is_stepwise = page.name == "tutorial.md" or page.parent.name == "guides"
        found[page.relative_to(checkout).as_posix()] = "".join(
            block[0]
            for block in FENCED.finditer(page.read_text())
            if is_stepwise or (block[1] in RUN and all(block[0] not in old for _, old in earlier))
        )
    for example in sorted(checkout.glob("examples/*.*")):
        found[f"examples/{example.name}"] = example.read_text()
    return {path: text for path, text in found.items() if text and text != latest.get(path)}


if __name__ == "__main__":
    version, *checkout = sys.argv[1:]
    files = new_files(Path(checkout[0]) if checkout else ROOT)
    with (ROOT / "tests/releases" / f"{version}.txt").open("x") as frozen:
        frozen.writelines(f"==> {path} <==\n{text}" for path, text in files.items())
