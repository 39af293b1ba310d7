"""Seeded requests made from the OpenAPI document, against a real server with every area on."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cloudflared import FakeCloudflared
from tests.support.http import EVERY_AREA, TOKEN, running_service

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
    "negative_data_rejection",
    "unsupported_method",
]
# One never ends, and the other would retire the run's own token.
LEFT_OUT = "^/(notices/stream|auth/rotate)$"
SETTINGS = """
# With no chat platform to make a topic in, this one feature is off.
[[operations]]
include-path = "/threadline/hub/bind"
checks.not_a_server_error.expected-statuses = ["2xx", "4xx", "503"]

# Sent as "not a list", `scopes=false` is in a URL a good list of one. The POST keeps this check.
[[operations]]
include-name = ["GET /topic-intent/{topicId}/briefing", "GET /topic-intent/{topicId}/search"]
checks.negative_data_rejection.expected-statuses = ["2xx", "4xx"]
"""


@pytest.mark.timeout(900)
def test_no_request_breaks_the_service_or_its_document(tmp_path):
    cloudflared = FakeCloudflared(tmp_path, mode="rate-limited")
    tunnel = f"[tunnel]\nenabled = true\nowner = 'U1'\ncloudflared = '{cloudflared.path}'\n"
    (tmp_path / "instar.toml").write_text(EVERY_AREA + tunnel)
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    with running_service(tmp_path, "--model", "openai:none") as (_, url):
        run = subprocess.run(
            [
                *(Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json"),
                *("--header", f"Authorization: Bearer {TOKEN}", "--checks", ",".join(CHECKS)),
                *("--seed", "1", "--max-examples", "15", "--phases", "coverage,fuzzing"),
                *("--exclude-path-regex", LEFT_OUT, "--generation-database", "none"),
                *("--request-timeout", "60", "--suppress-health-check", "all", "--no-color"),
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
    assert run.returncode == 0, run.stdout + run.stderr
    assert " raised " not in (log := (tmp_path / "serve.log").read_text()), log
