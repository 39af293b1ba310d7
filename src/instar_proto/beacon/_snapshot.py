"""Snapshots of work, and whether one has changed. Clocks and spinners do not count; counters do."""

import re
from hashlib import blake2b

from msgspec import Struct

from instar_proto.text import redact, well_formed

MAX_SNAPSHOT_CHARACTERS = 256 * 1024
_MAX_LINES = 200
_EXCERPT_BYTES = 4096

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b]*+(?:\x07|\x1b\\))")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

_SPINNER_GLYPHS = re.compile("[\u2800-\u28ff◐◓◑◒·✢✳✶✻✽]")
_LONE_SPINNER = re.compile(r"^[|/\\*-](?!\S)|(?<!\S)[|/\\*-]$")
_TRAILING_DOTS = re.compile(r"(?<=[^\W\d_])(?:\.{1,3}|…)$")

# Zones are listed, because any capitals would also hide the PASS or FAIL after a time.
_ZONE = r"""
    Z\b | \ ?(?:UTC|GMT)?[+-]\d\d:?\d\d\b
  | \ ?(?:UTC|GMT|[ECMP][SD]?T|A[KECW]?[SD]T|[CEW]ES?T|NZ[SD]T|[BHIJK]ST|MSK|SGT|HKT)\b
"""
_CLOCK = rf"\d\d?:[0-5]\d(?::\d\d)?(?!\d)(?:[.,]\d++)?(?:\ ?(?i:[ap]m\b|[ap]\.m\b\.?))?(?:{_ZONE})?"
_UNIT = r"(?:(?:milli)?second|minute|hour|day|sec|min|hr)s?|ms|[smhd]"
_TIME = re.compile(
    rf"""
    (?=\d)(?:
        (?<!\d)\d{{4}}-\d\d-\d\d(?:T{_CLOCK}|(?!\d))
      | (?<![^\W_])(?<!:){_CLOCK}
      | (?<!\w)(?<!\d\.)(?:\d++(?:\.\d++)?\ ?(?:{_UNIT}))++(?!\w)
    )
    """,
    re.VERBOSE,
)
_MASK = "\0"  # No line holds one, since control characters are gone by then.
_MASKS = re.compile(r"\0(?:\s*+\0)++")


class SourceSnapshot(Struct, frozen=True):
    """What a topic's work shows now, and the id of the session doing it, if that is known."""

    text: str
    session: str | None = None


def snapshot_changed(before: str | None, after: str | None) -> bool:
    """Whether `after` shows anything new. None is a failed capture."""
    return differs(fingerprint(before or ""), fingerprint(after or ""))


def fingerprint(text: str) -> bytes:
    """A digest of each line that counts: all that the comparison needs, and all that is stored."""
    lines: list[str] = []
    for shown in reversed(_visible_lines(text)):
        line = _steady(shown)
        if line and (not lines or line != lines[-1]):
            lines.append(line)
            if len(lines) == _MAX_LINES:
                break
    return b"".join(blake2b(line.encode(), digest_size=8).digest() for line in reversed(lines))


def differs(baseline: bytes, latest: bytes) -> bool:
    # A tail of the baseline is the same output, scrolled or cleared.
    return not baseline.endswith(latest)


def excerpt(text: str) -> str:
    """The end of a snapshot, for a model. It is cut last, as half a secret is not recognised."""
    shown = redact("\n".join(line.rstrip() for line in _visible_lines(text))).strip()
    return shown.encode()[-_EXCERPT_BYTES:].decode(errors="ignore")


def _visible_lines(text: str) -> list[str]:
    if len(text) > MAX_SNAPSHOT_CHARACTERS:
        # Where the cut falls moves as output grows, so the line that it splits would look new.
        text = text[-MAX_SNAPSHOT_CHARACTERS:]
        text = text.partition("\n")[2] or text
    lines = _ESCAPES.sub("", well_formed(text)).replace("\r\n", "\n").split("\n")
    return [_CONTROLS.sub("", line.rpartition("\r")[2]) for line in lines]


def _steady(line: str) -> str:
    """A line without the parts that move by themselves."""
    line = _LONE_SPINNER.sub("", _SPINNER_GLYPHS.sub("", line).strip())
    line = _TIME.sub(_MASK, _TRAILING_DOTS.sub("", line.strip()))
    return " ".join(_MASKS.sub(_MASK, line).split())
