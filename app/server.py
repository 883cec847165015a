"""Runs the service on uvicorn: the listening socket, TLS, and ending on a signal."""

import asyncio
import gc
import logging
import os
import signal
import socket
import ssl
import sys
import threading
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import uvicorn
import uvloop

from bumpless.app.act.shortcut import ShortcutProtocol
from bumpless.app.api import create_app
from bumpless.app.inference.endpoint import InferEndpoint
from bumpless.app.problems import Problems, configure_log
from bumpless.app.service import Service, running
from bumpless.app.settings import Settings
from bumpless.errors import BumplessError, listed
from bumpless.files import raise_open_file_limit

# Well over any polling period, so that the server never closes a connection just as it is reused.
KEEP_ALIVE_S = 620
BACKLOG = 4096
ACCEPTS_AT_A_TIME = 32
RESERVED_FILES = 192  # for the data folder, the workers, and connections that are still closing
CROWDED_S = 60.0
POLL_S, DRAINING_S, ENDING_S = 0.05, 3, 12.0

log = logging.getLogger("bumpless")

Companion = Callable[[Service, str], Awaitable[None]]


class Shutdown:
    """Takes over the signals that end the service. From the first one on, the process has `ENDING_S` left.

    The handler raises nothing, since an exception can be swallowed by whatever code it lands in.
    """

    def __init__(self, signals: Iterable[int] = (signal.SIGINT, signal.SIGTERM)) -> None:
        self.requested = False
        for number in signals:
            signal.signal(number, self.request)

    def request(self, *_: object) -> None:
        if not self.requested:
            self.requested = True
            deadline = threading.Timer(ENDING_S, self._end_now)
            deadline.daemon = True
            deadline.start()

    async def wait(self) -> None:
        while not self.requested:
            await asyncio.sleep(POLL_S)

    @staticmethod
    def _end_now() -> NoReturn:
        """No worse than a kill: all that was answered is on disk. It logs nothing, since a write can hang too."""
        os._exit(1)


def serve(settings: Settings, shutdown: Shutdown, companion: Companion | None = None) -> None:
    """Returns once `shutdown` is requested. A companion runs alongside, given the service and its URL."""
    os.umask(0o077)  # the log is private, also in a data folder that others may enter
    configure_log(settings.log_format)
    tls = server_context(settings.tls_cert, settings.tls_key)
    with _bind(settings) as bound:
        uvloop.run(_serve(settings, bound, tls, shutdown, companion))


async def _serve(
    settings: Settings,
    bound: socket.socket,
    tls: ssl.SSLContext | None,
    shutdown: Shutdown,
    companion: Companion | None,
) -> None:
    open_files = raise_open_file_limit()
    try:
        async with AsyncExitStack() as stack:
            starting = asyncio.create_task(stack.enter_async_context(running(settings)))
            while not starting.done():
                if shutdown.requested and not starting.cancelling():
                    starting.cancel()
                await asyncio.wait([starting], timeout=POLL_S)
            if starting.cancelled():
                return
            service = starting.result()
            server = _uvicorn(service)
            gc.freeze()  # all that was loaded is here for good
            # The spool's thread needs the interpreter for an instant, and would otherwise wait up to 5 ms for it.
            sys.setswitchinterval(0.0002)

            listener = Listener(bound, server, tls, open_files, service.problems)
            log.info("serving %s at %s", listed(service.catalog.served), listener.url)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(server.serve(sockets=[]))
                alongside = tasks.create_task(_run(companion, service, listener.url))
                await shutdown.wait()
                alongside.cancel()
                listener.close()
                server.should_exit = True
    finally:
        shutdown.request()  # after a failure too, no thread may keep the process alive


async def _run(companion: Companion | None, service: Service, url: str) -> None:
    if companion:
        await companion(service, url)


def _uvicorn(service: Service) -> uvicorn.Server:
    infer = InferEndpoint(service.keys, service.catalog, service.settings.caller_clock)
    config = uvicorn.Config(
        create_app(service),
        http=partial(ShortcutProtocol, service.batcher, [service.endpoint, infer]),  # type: ignore[arg-type]
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=DRAINING_S,
    )
    config.load()
    server = uvicorn.Server(config)
    server.capture_signals = nullcontext  # type: ignore[method-assign, assignment]
    return server


class Listener:
    """Accepts every new connection, since it may bring a stop. At the limit on open files, the quietest make room."""

    def __init__(
        self,
        bound: socket.socket,
        server: uvicorn.Server,
        tls: ssl.SSLContext | None,
        open_files: int,
        problems: Problems,
    ) -> None:
        self._socket, self._tls, self._problems = bound, tls, problems
        self._capacity = max(open_files - RESERVED_FILES, open_files // 4)
        self._loop = asyncio.get_running_loop()
        protocol: Any = server.config.http_protocol_class
        self._protocol = partial(protocol, config=server.config, server_state=server.server_state, app_state={})
        self._open: set[ShortcutProtocol] = server.server_state.connections  # type: ignore[assignment]
        self._opening: dict[asyncio.Task[Any], float] = {}  # in their TLS handshake, and since when
        self._crowded: asyncio.TimerHandle | None = None

        host, port = bound.getsockname()[:2]
        self.url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        bound.setblocking(False)
        bound.listen(BACKLOG)
        self._loop.add_reader(bound, self._accept)

    def close(self) -> None:
        self._loop.remove_reader(self._socket)
        self._socket.close()
        for task in self._opening:
            task.cancel()

    def _accept(self) -> None:
        if len(self._open) + len(self._opening) >= self._capacity:
            self._make_room()
        for _ in range(min(ACCEPTS_AT_A_TIME, self._capacity - len(self._open) - len(self._opening))):
            try:
                connection, _ = self._socket.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:  # out of files or memory all the same
                self._make_room()
                return
            task = self._loop.create_task(self._loop.connect_accepted_socket(self._protocol, connection, ssl=self._tls))
            task.add_done_callback(partial(self._opened, connection))
            self._opening[task] = self._loop.time()

    def _opened(self, connection: socket.socket, task: asyncio.Task[Any]) -> None:
        self._opening.pop(task, None)
        if task.cancelled() or task.exception():
            connection.close()

    def _make_room(self) -> None:
        """Closes those unheard for longest. One that is owed an answer goes last."""
        ranks: dict[Any, tuple[bool, float]] = {task: (False, since) for task, since in self._opening.items()}
        ranks |= {each: (each.is_owed_an_answer, each.heard) for each in self._open}
        for quiet in sorted(ranks, key=ranks.__getitem__)[: min(self._capacity // 16 + 1, RESERVED_FILES // 3)]:
            if self._opening.pop(quiet, None) is None:
                self._open.discard(quiet)
                quiet.transport.abort()
            else:
                quiet.cancel()
        self._problems.report(
            "connections",
            f"the limit on open files allows {self._capacity:,}, so the quietest are closed; raise it (`ulimit -n`)",
        )
        if self._crowded:
            self._crowded.cancel()
        self._crowded = self._loop.call_later(CROWDED_S, self._problems.clear, "connections")


def _bind(settings: Settings) -> socket.socket:
    """Before anything else, so that a port in use is refused at once. It listens only when the service is ready."""
    bound = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # each connection inherits it
    try:
        bound.bind((settings.host, settings.port))
    except OSError as error:
        bound.close()
        raise BumplessError(f"cannot listen on {settings.host} port {settings.port}: {error.strerror}") from None
    return bound


def server_context(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    """None for plain HTTP. The key may be in the certificate's file."""
    if certificate is None:
        if key is not None:
            raise BumplessError("--tls-key needs --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)  # TLS 1.2 or later

    def refuse_passphrase() -> NoReturn:  # OpenSSL would wait for one at the terminal, and a restart with it
        raise BumplessError(f"{key or certificate} is locked with a passphrase; give the key without one")

    try:
        context.load_cert_chain(certificate, key, refuse_passphrase)
    except OSError as error:
        files = f"{certificate} and {key} are" if key else f"{certificate} is"
        raise BumplessError(f"{files} not a PEM certificate with its private key: {error.strerror}") from None
    return context
