"""A TCP relay on this machine that can fall silent, as a hung server does."""

import socket
import threading
from contextlib import suppress


class Relay:
    """Data flows only while `requests` and `replies` are set. Connections are accepted either way."""

    def __init__(self, to_port):
        self._to_port, self._listener = to_port, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.requests, self.replies = threading.Event(), threading.Event()
        self._sockets = [self._listener]
        self.resume()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
        self.resume()

    def hang(self):
        self.requests.clear()
        self.replies.clear()

    def resume(self):
        self.requests.set()
        self.replies.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                caller = self._listener.accept()[0]
                self._sockets.append(caller)
                server = socket.create_connection(("127.0.0.1", self._to_port))
                self._sockets.append(server)
                for flow in ((caller, server, self.requests), (server, caller, self.replies)):
                    threading.Thread(target=self._pump, args=flow, daemon=True).start()

    @staticmethod
    def _pump(source, sink, flowing):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                flowing.wait()
                sink.sendall(data)
        flowing.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
