"""Runs each line of a case file as one test, and a corpus as one test of its rates.

A kind `area.name` is run by `runners/area.py`: `name(input)` gives what `expect` is matched
against, and `score_name(cases)` gives rates, each with its lowest and highest allowed value.
"""

import json
from importlib import import_module
from pathlib import Path

import pytest

OWN_FILES = sorted((Path(__file__).parent / "cases").glob("*.jsonl"))


def pytest_generate_tests(metafunc):
    if "cases" not in metafunc.fixturenames:
        return
    chosen = metafunc.config.getoption("--cases")
    tests = []
    for path in [Path(chosen)] if chosen else OWN_FILES:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
        cases = [json.loads(line) for line in lines if line.strip()]
        if path.name.endswith("-corpus.jsonl"):
            for kind in sorted({case["kind"] for case in cases}):
                of_kind = [case for case in cases if case["kind"] == kind]
                tests.append(pytest.param(of_kind, True, id=f"{path.stem}-{kind}"))
        else:
            tests += [pytest.param([case], False, id=case["id"]) for case in cases]
    metafunc.parametrize(("cases", "is_corpus"), tests)


def test_case(cases, is_corpus):
    if is_corpus:
        for name, (rate, lowest, highest) in runner(cases[0]["kind"], "score_")(cases).items():
            print(f"{name}: {rate:.1%}")
            assert lowest <= rate <= highest, name
    else:
        [case] = cases
        assert_subset(case["expect"], runner(case["kind"])(case["input"]))


def runner(kind, prefix=""):
    area, _, name = kind.partition(".")
    if area.isidentifier() and (Path(__file__).parent / "runners" / f"{area}.py").exists():
        module = import_module(f"tests.conformance.runners.{area}")
        function = getattr(module, prefix + name, None)
        if not name.startswith("_") and getattr(function, "__module__", None) == module.__name__:
            return function
    pytest.fail(f"unknown kind {kind!r}")


def assert_subset(expected, actual, path="expect"):
    if isinstance(expected, dict):
        assert isinstance(actual, dict), f"{path}: {actual!r} is no object"
        for key, value in expected.items():
            assert key in actual, f"{path}.{key} is missing"
            assert_subset(value, actual[key], f"{path}.{key}")
    elif isinstance(expected, list):
        assert isinstance(actual, list | tuple), f"{path}: {actual!r} is no list"
        assert len(actual) == len(expected), f"{path}: {actual!r} is not {expected!r}"
        for index, (one, other) in enumerate(zip(expected, actual, strict=True)):
            assert_subset(one, other, f"{path}[{index}]")
    elif isinstance(expected, bool) or isinstance(actual, bool):
        assert actual is expected, path
    elif isinstance(expected, int | float):
        assert actual == pytest.approx(expected, abs=1e-6, rel=0), path
    else:
        assert actual == expected, path
