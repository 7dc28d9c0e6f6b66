"""Real servers on free loopback ports, for tests and benchmarks. Each is stopped by its process id."""

import json
import math
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil

BIN = Path(sys.executable).parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition, seconds=30, pause=0.02):
    """The condition's first true value."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "the condition did not come true in time"
        time.sleep(pause)
    return value


def lasting(seconds, work):
    """The work's result, and how many copies of it take so long. A test has time to interrupt those."""
    work()
    started = time.monotonic()
    return work(), math.ceil(seconds / (time.monotonic() - started))


def printed(command, timeout=900, **options):
    """The output of a command that must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def certificate(folder):
    """The files of a self-signed certificate for 127.0.0.1, and of its key."""
    cert, key = Path(folder) / "cert.pem", Path(folder) / "key.pem"
    subject = "-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"
    printed(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", cert, *subject]
    )
    return cert, key


def listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Program:
    def __init__(self, command, folder, environment=None, port=None):
        self.command, self.folder, self.port = [str(part) for part in command], Path(folder), port
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith("SRGRAD_") or k == "SRGRAD_CACHE_DIR"
        }
        self.environment = inherited | {name: str(value) for name, value in (environment or {}).items()}
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log = self.folder / f"{Path(self.command[0]).name}-{port or free_port()}.log"
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.folder, env=self.environment, stdout=log, stderr=log
            )
        try:
            eventually(lambda: self.process.poll() is not None or self.ready(), 300)
            assert self.process.poll() is None, self.log.read_text()
        except BaseException:
            self.kill()
            raise

    def ready(self):
        return self.port is None or listening(self.port)

    def family(self):
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self.process.pid)
            return [parent, *parent.children(recursive=True)]
        return []

    def kill(self):
        members = self.family() if self.process.poll() is None else []
        for member in members:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.process.wait()
        eventually(lambda: not any(map(alive, members)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Redis(Program):
    def __init__(self, folder):
        port = free_port()
        self.url = f"redis://127.0.0.1:{port}"
        durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        super().__init__(["redis-server", "--bind", "127.0.0.1", "--port", port, *durable], folder, port=port)


class Server(Program):
    """Keyword arguments are settings. `prefix` is a command that runs it, such as `taskset`."""

    def __init__(self, folder, prefix=(), environment=None, **settings):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        settings = {"workers": 1, "data_dir": Path(folder) / "data"} | settings
        self.data_dir, self._workers = Path(settings["data_dir"]), settings["workers"]
        variables = {f"SRGRAD_{name.upper()}": value for name, value in settings.items() if value is not None}
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        command = [*prefix, BIN / "srgrad", "serve", "--host", "127.0.0.1", "--port", port]
        super().__init__(command, folder, {"TMPDIR": folder} | variables | (environment or {}), port)

    def start(self):
        self._started = self.started_workers() if self.log.exists() else 0
        super().start()

    def started_workers(self):
        return self.log.read_text().count("Application startup complete")

    def ready(self):
        return self.started_workers() >= self._started + self._workers and super().ready()

    def workers(self):
        return [p for p in self.family()[1:] if alive(p) and "spawn_main" in " ".join(p.cmdline())]

    def post(self, path, body, **options):
        """A body that is not bytes is written as Python writes JSON, NaN and all."""
        return self.http.post(path, content=body if isinstance(body, bytes) else json.dumps(body), **options)

    def register(self, body, **query):
        reply = self.post("/v1/datasets", body, params=query)
        assert reply.status_code in (200, 201), reply.text
        return Registered(self, reply.json())

    def metric(self, series):
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(series))


class Cluster(ExitStack):
    """A Dask scheduler and its workers, each with one thread and no supervisor."""

    def __init__(self, folder, workers=2, environment=None, memory_limit="auto"):
        super().__init__()
        port = free_port()
        private = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        self.address = f"tcp://127.0.0.1:{port}"
        scheduler = [BIN / "dask", "scheduler", *private, "--port", port]
        scheduler += ["--preload", "srgrad_service.cluster.scheduler"]
        worker = [BIN / "dask", "worker", self.address, *private, "--no-nanny", "--nthreads", 1]
        worker += ["--memory-limit", memory_limit]
        with ExitStack() as started:
            self.scheduler = started.enter_context(Program(scheduler, folder, port=port))
            self.workers = [
                started.enter_context(Program(worker, Path(folder) / f"worker-{number}", environment))
                for number in range(workers)
            ]
            eventually(lambda: all("Registered to" in worker.log.read_text() for worker in self.workers), 120)
            self.enter_context(started.pop_all())


class Registered:
    def __init__(self, server, reply):
        self.server, self.reply, self.id = server, reply, reply["id"]
        self.path = f"/v1/datasets/{self.id}"

    def post(self, route, **body):
        return self.server.post(f"{self.path}/{route}", body)

    def ask(self, route, **body):
        reply = self.post(route, **body)
        assert reply.is_success, reply.text
        return json.loads(reply.text, parse_constant=_not_strict)


def _not_strict(word):
    raise AssertionError(f"{word} is not JSON")


def refusal(reply, status, code):
    """The detail of a reply that must be this problem."""
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json"), (
        reply.text
    )
    assert (reply.json()["code"], reply.json()["status"]) == (code, status), reply.text
    return reply.json()["detail"]
