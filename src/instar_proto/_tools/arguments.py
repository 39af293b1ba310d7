"""A tool call's arguments and result as JSON: their limits, their identity and their secrets."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from hashlib import blake2b
from typing import Any

import msgspec

from instar_proto.errors import TooLarge, UsageError
from instar_proto.questions._base import pieces
from instar_proto.text import REDACTED, redact, well_formed

MAX_ARGUMENT_BYTES = 64 * 1024
MAX_RESULT_BYTES = 256 * 1024
MAX_DEPTH = 32
KEPT_CHARACTERS = 20_000
"""The most that the record keeps of a call's arguments, and of its result."""

_MAX_PARTS, _SHORT_BYTES, _MAX_SHORT = 64, 400, 8
_CUT = " [cut]"
_NOT_A_LETTER = re.compile(r"[^a-z]+")
_SECRET_ENDINGS = (
    *("password", "passwd", "passphrase", "secret", "token", "authorization", "cookie"),
    *("apikey", "accesskey", "secretkey", "privatekey", "credential"),
    *("cardnumber", "cvv", "cvc"),
)
_SECRET_NAMES = ("pin", "pwd", "otp")
_WORD_GAP = re.compile(r"-----[A-Z ]{1,40}-----|([^\W\d] (?=[\w/.-])|[\u3040-\u9fff])")
_PASSPHRASE_WORDS = 6
HIDDEN_PROSE = "a text stands where a secret would, and no check may read it"


def checked_arguments(arguments: object) -> dict[str, Any]:
    """Check a call's arguments, and give a copy as it would come back from the store.

    Raises `UsageError` for anything but a JSON object, and `TooLarge` past the limits.
    """
    if not isinstance(arguments, Mapping):
        raise UsageError(f"arguments must be a JSON object, not {type(arguments).__name__}")
    room = MAX_ARGUMENT_BYTES
    too_large = TooLarge(f"arguments are over the limit of {MAX_ARGUMENT_BYTES:,} bytes of JSON")

    def copy(value: object, place: str, depth: int) -> Any:
        nonlocal room
        value = value.value if isinstance(value, Enum) else value
        # No value takes less than this, so a huge one is refused before it has been walked.
        if (room := room - (len(value) if isinstance(value, str) else 0) - 1) < 0:
            raise too_large
        if depth > MAX_DEPTH:
            raise TooLarge(f"arguments are nested over {MAX_DEPTH} deep")
        match value:
            case None | bool():
                return value
            case str():
                return str.__str__(value)  # Exactly a str, as no subclass can be encoded.
            case int():
                return int(value)
            case float() if math.isfinite(value):
                return float(value)
            case list() | tuple():
                return [copy(item, place, depth + 1) for item in value]
            case Mapping() if all(isinstance(name, str) for name in value):
                return {
                    copy(name, place, depth): copy(item, place or name, depth + 1)
                    for name, item in value.items()
                }
        where = f"the argument {place!r:.60}" if place else "arguments"
        raise UsageError(f"{where} must hold only JSON, and this {type(value).__name__} is not")

    copied: dict[str, Any] = copy(arguments, "", 0)
    try:
        size = len(msgspec.json.encode(copied))
    except ValueError:
        raise UsageError("arguments hold a lone surrogate or a number too long for JSON") from None
    if size > MAX_ARGUMENT_BYTES:
        raise too_large
    return copied


def in_parts(arguments: object) -> list[dict[str, Any]]:
    """A model's arguments as one or more objects within the limit, which together show them all.

    Each part repeats the short arguments, such as a file's path. Raises as `checked_arguments`.
    """
    with suppress(TooLarge):
        return [checked_arguments(arguments)]
    if not (isinstance(arguments, dict) and _is_shallow(arguments, MAX_DEPTH)):
        raise TooLarge(f"arguments are nested over {MAX_DEPTH} deep")
    try:
        names = [k for k, v in arguments.items() if len(msgspec.json.encode([k, v])) < _SHORT_BYTES]
        short = {name: arguments[name] for name in names[:_MAX_SHORT]}
        text = as_text({name: value for name, value in arguments.items() if name not in short})
    except ValueError:
        raise UsageError("arguments hold a lone surrogate or a number too long for JSON") from None
    if hides_prose(arguments):
        raise UsageError(HIDDEN_PROSE)
    # Encoded once more, an ASCII character takes up to 2 bytes, and any other up to 4.
    parts = pieces(text, 30_000 if text.isascii() else 15_000)
    if len(parts) > _MAX_PARTS:
        raise TooLarge("arguments are too long to be read")
    label = "the other arguments, part {} of " + str(len(parts))
    return [short | {label.format(number): part} for number, part in enumerate(parts, 1)]


def storable(result: object) -> Any:
    """A result as JSON. The tool has run, so nothing is refused: what does not fit becomes text."""
    try:
        encoded = msgspec.json.encode(result, enc_hook=_as_plain)
        value = msgspec.json.decode(encoded)
        if len(encoded) <= MAX_RESULT_BYTES and _is_shallow(value, MAX_DEPTH):
            return value
    except Exception:
        value = result if isinstance(result, str) else f"[a {type(result).__name__}, not JSON]"
    text = value if isinstance(value, str) else encoded.decode()
    return _cut(well_formed(text), MAX_RESULT_BYTES // 4)


def identity(*parts: object) -> str:
    """A digest under which neither the order of keys nor 20 against 20.0 makes a difference."""
    encoded = msgspec.json.encode(_with_whole_numbers(list(parts)), order="sorted")
    return blake2b(encoded, digest_size=12).hexdigest()


def without_secrets(value: Any) -> Any:
    """JSON, less what looks like a secret and whatever stands under a secret's name."""
    match value:
        case str():
            return _text_without_secrets(value)
        case [str(name), str(item)] if _is_secret(name, item):  # As headers often come.
            return [redact(name), REDACTED]
        case list():
            return [without_secrets(item) for item in value]
        case dict():
            if _is_secret(str(value.get("name", "")), value.get("value")):
                value = value | {"value": REDACTED}
            shown: dict[str, Any] = {}
            for name, item in value.items():
                key = redact(name)  # Two names that are hidden alike must keep both values.
                shown[f"{key} {len(shown)}" if key in shown else key] = _under(name, item)
            return shown
    return value


def _under(name: str, value: Any) -> Any:
    if _is_secret(name, value):
        return REDACTED
    if isinstance(value, int | str) and len(digits := str(value)) > 12 and digits.isdecimal():
        # Only its name tells an order's number from a card's.
        return value if redact(f"{name}: {digits}").endswith(digits) else REDACTED
    return without_secrets(value)


def as_text(value: Any, limit: int | None = None) -> str:
    """JSON as a model or a log may see it."""
    text = msgspec.json.encode(without_secrets(value)).decode()
    return text if limit is None else _cut(text, limit)


def hides_prose(value: Any) -> bool:
    """Whether `as_text` hides more words than a passphrase has, so that a check would miss them."""
    whole, shown = (
        sum(map(bool, _WORD_GAP.findall(text)))
        for text in (msgspec.json.encode(value).decode(), as_text(value))
    )
    return whole - shown >= _PASSPHRASE_WORDS


def as_kept(value: object) -> str:
    """Any value as the record keeps it: redacted JSON, or its start as text if it is too long."""
    plain = without_secrets(storable(value))
    text = plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()
    shown = plain if len(text) <= KEPT_CHARACTERS else _cut(text, KEPT_CHARACTERS)
    return msgspec.json.encode(shown).decode()


def _text_without_secrets(text: str) -> str:
    """Redact a text, inside it too if it is JSON, as frameworks and many tools hand JSON on."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            inner = msgspec.json.decode(text)
            if _is_shallow(inner, MAX_DEPTH) and (hidden := without_secrets(inner)) != inner:
                return msgspec.json.encode(hidden).decode()
    return redact(text)


def _is_secret(name: str, value: object) -> bool:
    letters = _NOT_A_LETTER.sub("", name.lower())
    # A number under a plural, such as `max_tokens`, only counts them.
    singular = letters if isinstance(value, int | float) else letters.removesuffix("s")
    is_named = singular.endswith(_SECRET_ENDINGS) or letters in _SECRET_NAMES
    return is_named and value is not None and not isinstance(value, bool)


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - len(_CUT)] + _CUT


def _as_plain(value: Any) -> Any:
    return value.model_dump() if hasattr(value, "model_dump") else str.__str__(str(value))


def _is_shallow(value: object, depth: int) -> bool:
    if not isinstance(value, list | dict):
        return True
    items = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(_is_shallow(item, depth - 1) for item in items)


def _with_whole_numbers(value: object) -> object:
    match value:
        case float() if value.is_integer():
            return int(value)
        case list():
            return [_with_whole_numbers(item) for item in value]
        case dict():
            return {name: _with_whole_numbers(item) for name, item in value.items()}
    return value
