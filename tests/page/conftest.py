from tests.http.conftest import client, kit  # noqa: F401
from tests.org.conftest import gated, model, rules  # noqa: F401
