import sys

import pytest

from srgrad import Client
from tests.deployment.compose import KEY, STAND_IN, URL, compose, healthy, run
from tests.processes import eventually


@pytest.fixture(scope="session")
def client():
    run("docker/stand-in.sh", sys.executable, STAND_IN)
    compose("--profile=load", "--profile=cluster", "build")
    try:
        compose("up", "--detach", "--no-build", "--scale", "api=3")
        with Client(URL, api_key=KEY) as connected:
            eventually(lambda: healthy() and connected.ready(), 300)
            yield connected
    finally:
        compose(
            *(f"--profile={name}" for name in ("metrics", "load", "cluster")),
            "down",
            "--volumes",
            "--timeout",
            "5",
        )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A 500 says only that its cause is in the server's log, and the logs go with the containers."""
    report = yield
    if report.when == "call" and report.failed:
        lines = compose("--profile=cluster", "logs", "--no-color").splitlines()
        errors = [line[-2000:].replace("\\n", "\n") for line in lines if "ERROR" in line]
        report.sections.append(("The last errors that the containers logged", "\n".join(errors[-5:])))
    return report
