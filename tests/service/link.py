"""A network link on loopback that can be made slow, or cut."""

import socket
import socketserver
import threading
import time
from contextlib import suppress


class Link(socketserver.ThreadingTCPServer):
    """Passes connections on to a `port`. What comes back is held for `delay` seconds."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.behind, self.delay, self.connections = port, 0, []
        self.address = f"tcp://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def cut(self):
        """Ends the connections that are open. New ones get through."""
        while self.connections:
            with suppress(OSError):
                self.connections.pop().shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.shutdown()
        self.cut()
        self.server_close()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.behind)) as behind:
            self.server.connections += self.request, behind
            threading.Thread(target=_carry, args=[self.request, behind, lambda: 0], daemon=True).start()
            _carry(behind, self.request, lambda: self.server.delay)


def _carry(source, sink, delay):
    with suppress(OSError):
        while data := source.recv(1 << 20):
            time.sleep(delay())
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
