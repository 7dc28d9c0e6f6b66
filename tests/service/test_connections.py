"""Other languages' own HTTP clients, with their defaults, and TLS."""

import json
import shutil
import socket
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest

from srgrad import Client, Unavailable
from tests.processes import BIN, Server, certificate, printed

BODY = json.dumps({"expression": "t0*x0", "theta": [3]})
JAVA = """
import java.net.URI;
import java.net.http.*;

public class Driver {
    public static void main(String[] given) throws Exception {
        var client = HttpClient.newHttpClient();
        var body = HttpRequest.BodyPublishers.ofString(given[1]);
        for (int turn = 0; turn < 2; turn++) {
            var request = HttpRequest.newBuilder(URI.create(given[0])).POST(body).build();
            System.out.print(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
"""
R = """
given <- commandArgs(TRUE)
handle <- curl::new_handle(postfields = given[2])
for (turn in 1:2) cat(rawToChar(curl::curl_fetch_memory(given[1], handle)$content))
"""


@pytest.fixture(scope="module")
def data(server):
    return server.register({"columns": {"x0": [1, 2], "y": [2, 4]}})


@pytest.mark.parametrize("program", ["java", "Rscript", "curl"])
def test_a_default_client_can_post_twice(server, data, tmp_path, program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on the PATH")
    url = f"{server.url}{data.path}/evaluate"
    (tmp_path / "Driver.java").write_text(JAVA)
    (tmp_path / "driver.R").write_text(R)
    arguments = {
        "java": ["Driver.java", url, BODY],
        "Rscript": ["driver.R", url, BODY],
        "curl": ["--silent", "--http2", "--data", BODY, url, url],
    }
    assert (
        printed([program, *arguments[program]], cwd=tmp_path)
        == 2 * data.post("evaluate", **json.loads(BODY)).text
    )


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_an_offer_to_upgrade_is_declined_however_the_bytes_arrive(server, data, size):
    head = f"POST {data.path}/evaluate HTTP/1.1\r\nHost: localhost\r\nUpgrade: h2c\r\nConnection: Upgrade"
    whole = f"{head}\r\nContent-Length: {len(BODY)}\r\n\r\n{BODY}"
    chunked = f"{head}, close\r\nTransfer-Encoding: chunked\r\n\r\n{len(BODY):x}\r\n{BODY}\r\n0\r\n\r\n"
    sent = (whole + chunked).encode()
    with socket.create_connection(("127.0.0.1", server.port), 30) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for start in range(0, len(sent), size):
            connection.sendall(sent[start : start + size])
        assert b"".join(iter(lambda: connection.recv(4096), b"")).count(b'"loss":2.5') == 2


def test_a_body_that_looks_like_an_offer_is_left_as_it_is(server):
    reply = server.post(
        "/v1/datasets", b"kind,y\nupgrade: a,1\nUpgrade: b,2\n", params={"categories": "kind"}
    )
    assert server.http.get(f"/v1/datasets/{reply.json()['id']}/categories/kind").json()["labels"] == [
        "Upgrade: b",
        "upgrade: a",
    ]


def test_the_client_works_over_tls_and_checks_the_certificate(tmp_path, monkeypatch):
    cert, key = certificate(tmp_path)
    with Server(tmp_path, tls_cert=cert, tls_key=key, api_key="main", workers=2) as server:
        url, x = server.url.replace("http", "https"), np.linspace(0, 1, 500_000)
        with pytest.raises(Unavailable, match="certificate"):
            Client(url, api_key="main", retries=0).datasets()
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        with Client(url, api_key="main") as client:
            data = client.register(x, 2 * x)
            assert data.submit(["t0*x0"]).wait()[0].theta == pytest.approx([2])
            np.testing.assert_array_equal(data.predict("x0"), x)
    command = [BIN / "srgrad", "serve", "--host", "127.0.0.1", "--port", "0", "--tls-cert", cert]
    refused = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (refused.returncode, "--tls-key must be PEM files" in refused.stderr) == (1, True)


def test_a_shells_limit_on_open_files_does_not_limit_connections(tmp_path):
    with Server(tmp_path, prefix=["prlimit", "--nofile=256:4096"]) as server, ExitStack() as held:
        for _ in range(500):
            connection = held.enter_context(socket.create_connection(("127.0.0.1", server.port), 30))
            connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert connection.recv(1000).startswith(b"HTTP/1.1 200")
