import atexit
import compileall
import gc
import os
import socket

import pytest
from hypothesis import settings

from instar_adapters import _observability
from instar_adapters.cli import main
from tests.support.manual import RELEASES, ROOT

settings.register_profile("quick", derandomize=True, database=None, max_examples=50, deadline=None)
settings.load_profile("quick")

# A port of our own on which nothing listens, so that no test can reach another program.
_deaf = socket.socket()
_deaf.bind(("127.0.0.1", 0))
atexit.register(_deaf.close)
DEAD_PORT = _deaf.getsockname()[1]
DEAD_END = f"http://127.0.0.1:{DEAD_PORT}"


def pytest_addoption(parser):
    parser.addoption("--cases", metavar="FILE", help="run this conformance file, and nothing else")


def pytest_configure(config):
    # Under PYTHONDONTWRITEBYTECODE, every process that a test starts would compile the source.
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(ROOT / "src", quiet=2)
    # A file's tests share imports and cached runs, which each worker would otherwise pay for.
    if config.getoption("dist", None) == "load":
        config.option.dist = "loadfile"
    # The frameworks that the tests import make a large heap, which is slow to search for cycles.
    gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(3000, 30, 1000)  # Full collections are left to `small_heap`.


@pytest.fixture(autouse=True, scope="module")
def small_heap():
    """What outlives a module's tests, such as a framework, need never be searched again."""
    yield
    gc.collect()
    gc.freeze()


def pytest_generate_tests(metafunc):
    is_async = "anyio_backend" in metafunc.fixturenames
    if metafunc.definition.get_closest_marker("both_loops") and is_async:
        metafunc.parametrize("anyio_backend", ["asyncio", "trio"])


@pytest.fixture
def anyio_backend():
    """The event loop of an async test. One marked `both_loops` runs on trio as well."""
    return "asyncio"


@pytest.fixture(autouse=True)
def no_outside_services(monkeypatch):
    """No test may pick up a developer's keys or settings, or reach a real model."""
    for name in list(os.environ):
        if name.startswith(("INSTAR_", "OPENAI_", "ANTHROPIC_", "TELEGRAM_", "SLACK_", "TUNNEL_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_BASE_URL", DEAD_END)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", DEAD_END)


@pytest.fixture(autouse=True)
def no_certificates(request, monkeypatch):
    """Loading them costs each HTTP client 30 ms, and only the live tests' downloads use TLS."""
    if request.path.parent.name != "live":
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        monkeypatch.setenv("SSL_CERT_DIR", str(ROOT / "tests"))


@pytest.fixture(autouse=True)
def no_tracing(request, monkeypatch):
    """A framework that imports OpenTelemetry turns spans on. Only the frameworks' tests want it."""
    if request.path.parent.name != "embedding":
        monkeypatch.setattr(_observability, "is_traced", lambda: False)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs `instar-proto` in an empty folder. Gives its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def examples(request, tmp_path_factory):
    """The folder of examples that `each_examples` chose, beside its release's frozen pages."""
    if (release := getattr(request, "param", "today")) == "today":
        return ROOT / "examples"
    folder = tmp_path_factory.mktemp("release")
    for path, text in RELEASES[release].items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(text)
    return folder / "examples"
