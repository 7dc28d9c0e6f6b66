import os
import shutil
from pathlib import Path

import pytest

from srgrad import Client
from srgrad_engine.native.warming import warm_kernels
from tests.processes import Redis, Server

SHARED = Path(__file__).parents[2] / "shared"


def pytest_sessionstart():
    warm_kernels()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the reference data is in a folder `shared` beside the checkout, which is absent")
    return SHARED


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), workers=2) as running:
        yield running
        assert "Traceback" not in running.log.read_text()


@pytest.fixture(scope="session")
def client(server):
    with Client(server.url) as connected:
        yield connected


@pytest.fixture(scope="session")
def local():
    with Client.local() as in_process:
        yield in_process


@pytest.fixture
def redis(tmp_path):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not on the PATH")
    with Redis(tmp_path / "redis") as running:
        yield running


@pytest.fixture(params=["sqlite", "redis"])
def redis_url(request):
    """Each store in turn, as the setting that chooses it."""
    return request.getfixturevalue("redis").url if request.param == "redis" else None
