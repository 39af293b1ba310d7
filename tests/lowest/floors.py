"""Prints constraints.txt, with each requirement at the lowest version that pyproject.toml allows.

What those need in turn stays recent, as it would be for a user who has one old package.
"""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def floors():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    found = {}
    for requirement in project["dependencies"]:
        match = re.fullmatch(r"([\w-]+)>=([\d.]+)(,<[\d.]+)?", requirement)
        assert match, f"{requirement} needs a lower bound, as in name>=1.2"
        found[match[1]] = match[2]
    return found


if __name__ == "__main__":
    pins = dict(line.split("==") for line in (ROOT / "constraints.txt").read_text().split())
    print(*(f"{name}=={version}" for name, version in (pins | floors()).items()), sep="\n")
