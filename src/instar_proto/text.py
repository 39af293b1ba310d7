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
      -----BEGIN\ [A-Z ]{0,30}PRIVATE\ KEY-----
      (?:(?!\s[A-Za-z]{1,15}\ [a-z]{1,15}\b)[^-])*+  # Up to any prose, which a check must see.
      (?:-----END\ [A-Z ]{0,30}KEY-----)?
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
# A value ends where a command or another parameter starts: a reviewer must still see those.
_VALUE = r"""
    [bru]?(?P<mark>"{3}|'{3}|\\?["'])(?![\s,)])
    (?:(?!(?P=mark)|\$\(|`)(?:\\.|.)){4,200}+(?P=mark)
  | `[^\s`]{4,200}+`
  | (?!["']{1,2}[\s,;)}])(?:(?!\$\(|&&|\|\||&\w{1,40}+=)[^\s,;`]){4,}+
"""
# What may follow `password =` or `password:` in a program without being the password.
_CODE = r"""
    (?:none|null|true|false|undefined|await|lambda|string|bytes|secretstr|optional)\b(?!-)
  | \\?["']?(?:\$\{|\{\{|\$\(|(?-i:\$[A-Z_]{3,60}+)\b|\{[a-z_.]{1,60}+\})
  | (?:\$?[a-z_]{1,60}+(?:\d{1,3}+[a-z_]{0,60}+)?(?:\??\.|::|->)){0,8}+\$?[a-z_]{1,60}+\d{0,3}+
    (?:\((?!\d{4})|\[(?!\d\d))
  | (?:
        (?:[a-z_]{1,60}+\??\.){1,8}+[a-z_]{1,60}+
      | \$?(?:[a-z_]{1,40}(?:_|(?-i:(?=[A-Z]))))?(?:pass(?:word|wd)|secret|token|key|hash|pwd?)
        (?:_[a-z]{1,20}+)?
      | (?-i:[a-z]{1,20}+_[a-z]{1,20}+)
    )(?(spaced)(?![^\s,;):}])|(?:[,;)}]|\ or\ ))
"""
_LABELLED = re.compile(
    rf"""
    (?P<label>
        (?:
            pass(?:word|wd|phrase) | secret | token | (?:\b|_)(?:pin|pwd) | _pass(?=\W{{0,3}}=)
          | (?:api|access|account|secret|private|signing|encryption|master)[ _-]?key(?:_base)?
          | (?-i:_KEY)(?=[^\w\n]{{1,9}}[a-z_-]{{0,60}}+\d[\w-]{{3}})
        )
        (?:
            (?:\\?["']\]?)?(?::\ ?(?:str|string|bytes|secretstr))?
            (?P<assigned>(?P<spaced>[ \t]{{1,40}}+)?(?::=|=>|={{1,3}}+))[ \t]{{0,40}}+
          | (?:\\?["']|\*\*?)?(?P<colon>\ {{0,3}}:)(?:\*\*?(?=\ ))?[ \t]{{0,40}}+
          | \ (?:is|to)[ ]
        )
        (?(assigned)(?!{_CODE})|(?(colon)(?!{_CODE})))
      | (?:\bbearer|authorization["']?:\ ["']?basic|--password)\ (?!-|{_CODE})
      | (?:
            (?:set_?password|secretstr|password_hash)\(
          | (?:\(["']|env\.)(?-i:[A-Z_]{{0,40}}(?:PASSWORD|SECRET|TOKEN|_KEY))
            (?:["'],|(?:["']\))?\ (?:or|\|\||\?\?))\ ?(?!["'](?-i:[A-Z_]{{1,60}}+)["'])
        )(?=b?["'])
      | \bcurl\ [^\n]{{0,200}}?(?<=\ )(?:-u|--user)\ ["']?[\w.@-]{{1,100}}+:(?!{_CODE})
      | (?P<option>
            \b(?:mysql|mariadb)[\w-]{{0,12}}+\ [^\n;&|]{{0,200}}?(?<=\ )(?-i:-p)
          | \bsshpass\ -p\ ?
        )(?!\d{{1,5}}+:\d|{_CODE})
      | (?P<tag><(?:password|secret|token|apikey)>)(?=[^\s<]{{4,1000}}+</)
    )
    (?P<value>(?(tag)[^<]++|(?:{_VALUE})))
    """,
    re.VERBOSE | re.IGNORECASE,
)
_IN_LABELS = re.compile("pass|secret|token|pin|pwd|key|bearer|basic|cv|security|curl|mysql|mariadb")
_PLAIN_WORD = re.compile(r"[^\W\d_]{1,20}(?:-[^\W\d_]{1,20})?[.!?):\"]*")

_DIGITS = re.compile(r"\d(?:[ .\xa0\u2009-\u2013\u202f\u3000-]{0,3}\d){12,}+")
_CARD_SHAPE = re.compile(r"\b(?=(\d{4}(\D+)(?:\d{6}\2\d{4,5}|\d{4}\2\d{4}\2\d{4})|\d{13,19})\b)")
_ISSUED = re.compile(r"(?:4\d|5[1-5]|2[2-7]|35|6[0245])\d{14}|3[47]\d{13}|3[068]\d{12}")
_DOUBLED = str.maketrans("0123456789", "0246813579")
_NUMBER_OF = r"""(?:[\W_]{0,3}(?:number|no|nr|id|code|is)){0,2}[\W_]{0,5}$"""
_CARD = re.compile(rf"(?:card|\bvisa|\bamex|\bcc|\bpan){_NUMBER_OF}", re.IGNORECASE)
_NO_CARD = re.compile(
    rf"""(?:order|\bord|invoice|tracking|\bref|reference|serial|imei|booking|ticket|(?:\b|_)id)
    {_NUMBER_OF} | (?:[a-z]|[a-z\d]-)$  # Or it is part of a longer code.
    """,
    re.VERBOSE | re.IGNORECASE,
)
_CARD_CODE = re.compile(r"(\b(?:cv[vc]2?|security code)(?: is)?\W{0,4})\d{3,4}\b", re.IGNORECASE)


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
    """Hide well-known key shapes, card numbers, passwords in URLs, and labelled secrets."""
    text = _DIGITS.sub(_hide_cards, _SECRETS.sub(REDACTED, text))
    if "://" in text:
        text = _URL_PASSWORD.sub(rf"\1{REDACTED}", text)
    if not _IN_LABELS.search(text.casefold()):  # Far quicker than the patterns.
        return text
    return _LABELLED.sub(_hide_labelled, _CARD_CODE.sub(rf"\1{REDACTED}", text))


def _hide_labelled(match: re.Match[str]) -> str:
    # "the token is expired" names no secret; "token=expired" may.
    is_certain = match["assigned"] or match["tag"] or match["option"]
    is_prose = not is_certain and _PLAIN_WORD.fullmatch(match["value"])
    if is_prose or match["value"].rstrip(").:]}\"'") == REDACTED[:-1]:
        return match[0]
    return match["label"] + REDACTED


def _hide_cards(run: re.Match[str]) -> str:
    """Redact the card numbers in a run of digits.

    A number is a card's if it is called one, or has an issuer's prefix and its check digit.
    """
    before = run.string[max(0, run.start() - 40) : run.start()]
    is_named = _CARD.search(before) is not None
    if not is_named and _NO_CARD.search(before):
        return run[0]
    kept, position = [], 0
    for found in _CARD_SHAPE.finditer(run[0]):
        start, end = found.span(1)
        is_free = start >= position and run[0][start - 1 : start] != "."  # Not a fraction.
        if is_free and ((is_named and not start) or _is_card(found[1])):
            kept += [run[0][position:start], REDACTED]
            position = end
    return "".join([*kept, run[0][position:]])


def _is_card(number: str) -> bool:
    digits = str(int("".join(filter(str.isdecimal, number))))  # In ASCII, from any script.
    weighted = digits[::-2] + digits[-2::-2].translate(_DOUBLED)
    return _ISSUED.fullmatch(digits) is not None and sum(map(int, weighted)) % 10 == 0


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
