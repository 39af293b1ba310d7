from tests.org.conftest import gated, model, rules  # noqa: F401
