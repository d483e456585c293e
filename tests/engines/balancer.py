"""A load balancer on loopback. Each connection goes to the first replica that listens."""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Balancer(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, *replicas):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replicas, self.url = replicas, f"http://127.0.0.1:{self.server_address[1]}"
        self.latest = None
        """The replica that took the last connection."""
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseRequestHandler):
    def handle(self):
        for replica in self.server.replicas:
            with suppress(OSError), socket.create_connection(("127.0.0.1", replica.port)) as behind:
                self.server.latest = replica
                threading.Thread(target=_pass_on, args=(self.request, behind), daemon=True).start()
                return _pass_on(behind, self.request)


def _pass_on(source, target):
    with suppress(OSError):
        while data := source.recv(2**16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
