"""`bumpless serve` and `demo`."""

import gc
import os
import signal
import sys
from pathlib import Path
from typing import Any

import click

from bumpless.cli.root import FILE, FOLDER, NEW_FOLDER, main
from bumpless.errors import BumplessError

DEFAULT_DATA = Path("bumpless-data")


def refuse_windows() -> None:
    if sys.platform == "win32":
        raise BumplessError("the service does not run on Windows itself: use Docker or WSL. The other commands do")


def prepare_process() -> None:
    """Comes before the service's imports, which take a while."""
    refuse_windows()
    # NumPy's pool of spinning threads would only take the cores from the other processes.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The modules live for good, and a batch's objects for one round: neither is worth the collector's time.
    gc.set_threshold(20_000)
    # Nothing needs putting away yet. An import can swallow Ctrl-C, and a container's first process ignores SIGTERM.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(0))


@main.command()
@click.argument("policies", type=FOLDER, default="policies")
@click.option("--host", default="127.0.0.1", help="Address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="Port to listen on.")
@click.option(
    "--data", type=NEW_FOLDER, default=DEFAULT_DATA, envvar="BUMPLESS_DATA", help="Folder for the spool and the keys."
)
@click.option("--caller-clock", is_flag=True, help="Go by each request's `time`, for simulations.")
@click.option(
    "--retention-days",
    type=click.FloatRange(0, 100_000, min_open=True),
    envvar="BUMPLESS_RETENTION_DAYS",
    help="Remove decisions older than this. Unless set, they are kept.",
)
@click.option(
    "--max-devices",
    type=click.IntRange(1),
    default=200_000,
    envvar="BUMPLESS_MAX_DEVICES",
    help="Past this many, the device longest unseen is forgotten.",
)
@click.option("--tls-cert", type=FILE, envvar="BUMPLESS_TLS_CERT", help="Speak HTTPS, with this PEM certificate chain.")
@click.option("--tls-key", type=FILE, envvar="BUMPLESS_TLS_KEY", help="Its private key.")
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    envvar="BUMPLESS_LOG_FORMAT",
    help="Unless set: text on a terminal, else JSON.",
)
@click.option(
    "--notify-every-s",
    type=click.FloatRange(0.1, 3600),
    default=60.0,
    envvar="BUMPLESS_NOTIFY_EVERY_S",
    help="The least time between two notifications.",
)
def serve(**options: Any) -> None:
    """Serve the plants in POLICIES: one plant's folder, or a folder of them.

    BUMPLESS_DATABASE_URL names a Postgres database; without it the log is a SQLite file in the data folder.
    With BUMPLESS_MEMORY_URL, which names a Valkey server, any number of services share that database as replicas.
    The first start takes BUMPLESS_ADMIN_KEY, or makes keys and says where they are.
    BUMPLESS_NOTIFY_URLS holds Apprise URLs, with spaces between them, that hear of alarms and problems.
    """
    prepare_process()
    from bumpless.app import server
    from bumpless.app.settings import Settings

    for secret in ("database_url", "memory_url", "admin_key"):
        options[secret] = os.getenv(f"BUMPLESS_{secret.upper()}")
    options["notify_urls"] = tuple(os.getenv("BUMPLESS_NOTIFY_URLS", "").split())
    server.serve(Settings(**options), server.Shutdown())


@main.command()
@click.option("--host", default="127.0.0.1", help="Address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="Port to listen on.")
@click.option("--data", type=NEW_FOLDER, help="Folder to keep the log and the keys in. Unless set, nothing is kept.")
@click.option("--connect", type=click.Choice(["modbus"]), help="Also drive a coil, in a simulated PLC, over this.")
def demo(host: str, port: int, data: Path | None, connect: str | None) -> None:
    """Serve the shipped plants to simulated devices, until Ctrl-C.

    A sensor fails, a bad version is rolled back and a good one is promoted, while you watch on the console.
    """
    prepare_process()
    from bumpless.app.demo.launch import run_demo

    run_demo(host, port, data, os.getenv("BUMPLESS_ADMIN_KEY"), connect=bool(connect))
