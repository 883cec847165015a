"""`bumpless demo`."""

import os
from pathlib import Path

import click

from bumpless.cli.root import NEW_FOLDER, main
from bumpless.cli.serve import prepare_process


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
