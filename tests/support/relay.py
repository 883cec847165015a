"""A TCP relay on this machine that can be slow, or fall silent as a hung server does."""

import math
import socket
import threading
import time
from contextlib import suppress


class Relay:
    """Data flows only while `requests` and `replies` are set. Connections are accepted either way."""

    def __init__(self, to_port, bytes_per_s=math.inf):
        self.bytes_per_s = bytes_per_s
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
                threading.Thread(target=self._carry, args=(self._listener.accept()[0],), daemon=True).start()

    def _carry(self, caller):
        """While the server is down, its callers are hung up on."""
        with suppress(OSError), caller, socket.create_connection(("127.0.0.1", self._to_port)) as server:
            self._sockets += [caller, server]
            replying = threading.Thread(target=self._pump, args=(server, caller, self.replies), daemon=True)
            replying.start()
            self._pump(caller, server, self.requests)
            replying.join()

    def _pump(self, source, sink, flowing):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                flowing.wait()
                time.sleep(len(data) / self.bytes_per_s)
                sink.sendall(data)
        flowing.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
