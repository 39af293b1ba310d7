"""Labelled cases for `instar-proto eval`: a file of JSON lines for each question, in `cases/`."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from os import PathLike
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

import msgspec
from msgspec import Struct

from instar_adapters.evaluation._conversations import files_at, read_lines
from instar_proto import questions
from instar_proto.errors import UsageError
from instar_proto.internal.routing import Case
from instar_proto.questions import Question

__all__: list[str] = []

_SHIPPED = Path(__file__).parent / "cases"


class _Line(Struct):
    id: str | int
    question: dict[str, Any]
    expect: Any
    component: str | None = None
    """By default the file's name."""


def question_classes() -> list[type[Question[Any]]]:
    """Every question that the core can ask."""
    modules = (f"{questions.__name__}.{module.name}" for module in iter_modules(questions.__path__))
    return [
        value
        for module in modules
        for value in vars(import_module(module)).values()
        if isinstance(value, type)
        and issubclass(value, Question)
        and value.__module__ == module
        and hasattr(value, "component")
    ]


def load_cases(
    source: str | PathLike[str] | None = None,
    components: Sequence[str] = (),
    limit: int | None = None,
) -> dict[str, list[Case]]:
    """The cases in a file or folder, or else ours. `limit` picks so many, evenly, of each."""
    if limit is not None and limit < 1:
        raise UsageError("limit must be at least 1")
    path = _SHIPPED if source is None else Path(source)
    classes = {question.component: question for question in question_classes()}
    found: dict[str, list[Case]] = {}
    for file in files_at(path):
        for case in _read(file, classes):
            found.setdefault(case.question.component, []).append(case)
    if source is not None and not found:
        raise UsageError(f"{path} holds no cases")
    if unknown := [name for name in components if name not in found]:
        raise UsageError(f"there are no cases for {unknown[0]!r}, only for {', '.join(found)}")
    return {name: _spread(found[name], limit) for name in components or found}


def _spread(cases: list[Case], limit: int | None) -> list[Case]:
    count = min(len(cases), limit or len(cases))
    return [cases[index * len(cases) // count] for index in range(count)]


def _read(file: Path, classes: dict[str, type[Question[Any]]]) -> Iterator[Case]:
    def case(line: _Line) -> Case:
        component = (line.component or file.stem).lower()
        if component not in classes:
            raise ValueError(f"`component`, or the file's name, must be {' or '.join(classes)}")
        return Case(str(line.id), msgspec.convert(line.question, classes[component]), line.expect)

    return read_lines(file, _Line, case)
