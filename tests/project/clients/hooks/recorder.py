"""A pytest plugin that writes down each test's outcome, and supplies what numba-cuda's wheel leaves out."""

import json
import os
from pathlib import Path

import pytest

OUTCOMES = {}


@pytest.fixture(scope="class")
def initialize_from_pytest_config(request):
    request.cls._dump_failed_filechecks = False


def pytest_runtest_logreport(report):
    if OUTCOMES.get(report.nodeid, "passed") == "passed" or report.failed:
        OUTCOMES[report.nodeid] = report.outcome


def pytest_collectreport(report):
    if report.failed:
        OUTCOMES[report.nodeid] = "not collected"


def pytest_sessionfinish(session):
    if not hasattr(session.config, "workerinput"):
        Path(os.environ["CLIENT_RECORDS"], "outcomes.json").write_text(json.dumps(OUTCOMES))
