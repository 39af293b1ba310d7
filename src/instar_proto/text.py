"""Handling of untrusted text that all areas share. Every pattern here runs in linear time."""

import re
import unicodedata
from collections.abc import Iterable
from hashlib import blake2b

_BREAKS = re.compile(r"(?:\x1b\[[0-9;]{0,20}m|[\s\x00-\x1f\x7f-\x9f])++")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_BLOCK_START = "=== INSTAR "
_BLOCK_END = "=== END INSTAR "

REDACTED = "[redacted]"
_SECRETS = re.compile(
    r"""
      -----BEGIN\ [A-Z ]{0,30}PRIVATE\ KEY-----[^-]*+(?:-----END\ [A-Z ]{0,30}KEY-----)?
    | (?<![A-Za-z0-9])(?:
          (?:sk-|[sr]k_(?:live|test)_|xox[a-z]-|xapp-|gh[pousr]_|github_pat_|glpat-)[\w-]{8,}+
        | (?:hf|npm)_[A-Za-z0-9]{30,}+
        | (?:AKIA|ASIA)[0-9A-Z]{12,}+
        | AIza[\w-]{30,}+
        | (?<![_-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+
      )
    | (?<!\d)\d{8,12}:[\w-]{30,}+
    """,
    re.VERBOSE,
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,100}:)[^\s/@]{1,200}(?=@)")
_LABELLED = re.compile(
    r"""
    (?P<label>
        (?:pass(?:word|wd|phrase)|secret|token|(?:api|access|secret|private)[ _-]?key|\bpin)
        ["']?(?:\ {0,3}(?P<assigned>=)\ {0,3}|\ {0,3}:\ {0,3}|\ (?:is|to)\ )
      | \bbearer[ ]
    )
    (?P<value>"[^"\n]{4,200}"|'[^'\n]{4,200}'|[^\s,;]{4,}+)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_PLAIN_WORD = re.compile(r"[^\W\d_]{1,20}(?:-[^\W\d_]{1,20})?[.!?)]*")


def one_line(text: str, limit: int | None = None) -> str:
    """Turn runs of whitespace, controls and colour codes into one space, then cut to `limit`."""
    is_clean = text.isprintable() and "  " not in text
    return (text if is_clean else _BREAKS.sub(" ", text)).strip()[:limit]


def comparable(text: str) -> str:
    """A key under which texts that differ only in case or spacing are equal."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def well_formed(text: str) -> str:
    """A plain `str` with no lone surrogates: neither those nor a subclass can be stored or sent.

    Each becomes U+FFFD, where `?` would make a statement read as a question.
    """
    return str.__str__(text if text.isascii() else _SURROGATE.sub("\ufffd", text))


def redact(text: str) -> str:
    """Hide well-known key shapes, passwords in URLs, and values labelled as a secret."""
    text = _SECRETS.sub(REDACTED, text)
    if "://" in text:
        text = _URL_PASSWORD.sub(rf"\1{REDACTED}", text)
    return _LABELLED.sub(_hide_labelled, text)


def _hide_labelled(match: re.Match[str]) -> str:
    # "the token is expired" names no secret; "token=expired" may.
    if not match["assigned"] and _PLAIN_WORD.fullmatch(match["value"]):
        return match[0]
    return match["label"] + REDACTED


def block(title: str, lines: Iterable[str]) -> str:
    """Mark text that we hand to the agent, so that `without_blocks` knows it if it comes back."""
    return "\n".join([f"{_BLOCK_START}{title} ===", *lines, f"{_BLOCK_END}{title} ==="])


def without_blocks(text: str) -> str:
    """Drop our own briefings and feedback, which frameworks may put in a user's message."""
    kept: list[str] = []
    position = 0
    while (start := text.find(_BLOCK_START, position)) >= 0:
        # Only a marker that starts its line ends a block: an item's text cannot.
        end = text.find("\n" + _BLOCK_END, start)
        if end < 0:
            break
        kept.append(text[position:start])
        line_end = text.find("\n", end + 1)
        position = len(text) if line_end < 0 else line_end
    return "".join([*kept, text[position:]])


def digest(text: str) -> str:
    """Sixteen hex digits by which a text is known again without being kept."""
    return blake2b(text.encode(), digest_size=8).hexdigest()
