"""`instar.toml`: the core's sections, and those that only adapters read."""

import re
import tomllib
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cache
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
from msgspec import field, inspect

from instar_adapters.settings import (
    AgentSettings,
    ProxySettings,
    ServerSettings,
    SlackSettings,
    TelegramSettings,
)
from instar_proto import conversation
from instar_proto.errors import ConfigError

_MAX_FILE_BYTES = 1024 * 1024
_type_info = cache(inspect.type_info)


class Config(conversation.Config, frozen=True):
    """All of `instar.toml`: the core's sections, and those that only adapters read."""

    db: str = "instar.db"
    server: ServerSettings = field(default_factory=ServerSettings)
    telegram: TelegramSettings = field(default_factory=TelegramSettings)
    slack: SlackSettings = field(default_factory=SlackSettings)
    proxy: ProxySettings = field(default_factory=ProxySettings)
    agent: AgentSettings = field(default_factory=AgentSettings)


ConfigSource: TypeAlias = Config | Mapping[str, Any] | str | PathLike[str] | None


def load_config(source: ConfigSource) -> Config:
    """Settings from a TOML file, or from a mapping of the same shape."""
    if source is None or isinstance(source, Config):
        return source or Config()
    if isinstance(source, Mapping):
        return _convert(_as_in_a_file(source), "config")
    path = Path(source)
    try:
        settings = parse_toml(read_small_file(path))
    except msgspec.DecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
    _anchor_paths(settings, path.absolute().parent)
    return _convert(settings, str(path))


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML.

    An error names a stray character, as a no-break space or curly quote looks right.
    """
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise msgspec.DecodeError("it is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        problem = str(error)
    except ValueError:
        raise msgspec.DecodeError("a number has too many digits") from None
    if place := re.search(r"line (\d+), column (\d+)", problem):
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not found.isascii():
            problem += f": there is a {unicodedata.name(found, ascii(found))} there"
        elif "\\" in problem or "hex value" in problem:
            problem += "; write a path with backslashes in single quotes"
    raise msgspec.DecodeError(problem)


def read_small_file(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ConfigError(f"{path} is over the limit of 1 MB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def _convert(settings: Mapping[str, Any], origin: str) -> Config:
    try:
        return msgspec.convert(_respelled(settings, _type_info(Config)), Config)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{origin}: {str(error).replace('`$.', '`')}") from None


def _respelled(value: Any, expected: inspect.Type | None, key: str = "") -> Any:
    """A value with its fixed choices, such as a mode or a role, put in their own letter case."""
    match expected, value:
        case inspect.LiteralType(values=choices), str():
            return _choice(value, choices, key)
        case inspect.EnumType(cls=members), str():
            return _choice(value, [member.value for member in members], key)
        case inspect.StructType(fields=fields), dict():
            types = {each.encode_name: each.type for each in fields}
            return {k: _respelled(v, types.get(k), f"{key}.{k}") for k, v in value.items()}
        case inspect.DictType(key_type=keys, value_type=values), dict():
            return {
                _respelled(k, keys, key): _respelled(v, values, f"{key}.{k}")
                for k, v in value.items()
            }
        case inspect.CollectionType(item_type=items), list() | tuple():
            return [_respelled(each, items, key) for each in value]
        case inspect.UnionType(types=options), _:
            for option in options:
                value = _respelled(value, option, key)
    return value


def _choice(typed: str, choices: Sequence[Any], key: str) -> Any:
    for choice in choices:
        if str(choice).lower() == typed.lower():
            return choice
    valid = ", ".join(map(str, choices))
    raise msgspec.ValidationError(f"`{key[1:]}` takes one of {valid}; not {typed!r}")


def _as_in_a_file(value: Any) -> Any:
    """Settings as a file would have them: a program may give `Path`s, and user ids as numbers."""
    if isinstance(value, Mapping):
        return {str(key): _as_in_a_file(each) for key, each in value.items()}
    return fspath(value) if isinstance(value, PathLike) else value


def _anchor_paths(section: dict[str, Any], folder: Path) -> None:
    """Make `db`, and keys that end in `_file`, relative to the file that names them."""
    for key, value in section.items():
        if isinstance(value, dict):
            _anchor_paths(value, folder)
        elif isinstance(value, str) and (key == "db" or key.endswith("_file")):
            is_path = value not in ("", ":memory:") and "://" not in value
            section[key] = str(folder / Path(value).expanduser()) if is_path else value
