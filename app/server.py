"""Runs the service on uvicorn."""

import asyncio
import gc
import logging
import os
import signal
import socket
import ssl
import sys
from collections.abc import Awaitable, Callable
from functools import partial

import uvicorn
import uvloop

from bumpless.app import service_log
from bumpless.app.act.endpoint import ActEndpoint
from bumpless.app.act.shortcut import ShortcutProtocol
from bumpless.app.api import create_app
from bumpless.app.service import Service, running
from bumpless.app.settings import Settings
from bumpless.app.tls import server_context
from bumpless.errors import BumplessError, listed

# Well over any polling period, so that the server never closes a connection just as it is reused.
KEEP_ALIVE_S = 620
BACKLOG = 4096

log = logging.getLogger("bumpless")

Companion = Callable[[Service, str], Awaitable[None]]


def serve(settings: Settings, companion: Companion | None = None) -> None:
    """Returns after SIGINT or SIGTERM. A companion runs alongside, given the service and its URL."""
    os.umask(0o077)  # the log is private, also in a data folder that others may enter
    service_log.configure(settings.log_format)
    tls = server_context(settings.tls_cert, settings.tls_key)
    with _bind(settings) as listener:
        uvloop.run(_serve(settings, listener, tls, companion))


def _bind(settings: Settings) -> socket.socket:
    """Before anything else, so that a port in use is refused at once. It listens only when the service is ready."""
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise BumplessError(f"cannot listen on {settings.host} port {settings.port}: {error.strerror}") from None
    return listener


async def _serve(
    settings: Settings, listener: socket.socket, tls: ssl.SSLContext | None, companion: Companion | None
) -> None:
    async with running(settings) as service:
        config = uvicorn.Config(
            create_app(service),
            http=partial(ShortcutProtocol, ActEndpoint(service)),  # type: ignore[arg-type]
            ssl_context_factory=(lambda *_: tls) if tls else None,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=3,
        )
        # uvicorn raises the signal again once it has drained, which must not cut the last shipment short.
        server = uvicorn.Server(config)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        # The modules live for good, and a batch's objects for one round: neither is worth the collector's time.
        gc.freeze()
        gc.set_threshold(20_000)
        # The spool's thread needs the interpreter for an instant, and would otherwise wait up to 5 ms for it.
        sys.setswitchinterval(0.0002)

        listener.listen(BACKLOG)
        host, port = listener.getsockname()[:2]
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        url = f"https://{address}" if tls else f"http://{address}"
        log.info("serving %s at %s", listed(service.catalog.served), url)
        async with asyncio.TaskGroup() as tasks:
            alongside = tasks.create_task(_run(companion, service, url))
            await server.serve([listener])
            alongside.cancel()


async def _run(companion: Companion | None, service: Service, url: str) -> None:
    if companion:
        await companion(service, url)
