"""`bumpless connect`, and `bumpless plc` to try it on."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from bumpless.cli.remote import ServiceAddress, table, with_service
from bumpless.cli.root import FILE, main
from bumpless.errors import missing_extra

if TYPE_CHECKING:
    from bumpless.connect.check import CheckReport

SPEED = click.FloatRange(1, 1000)


@main.command()
@click.argument("file", type=FILE)
@click.option("--check", "only_check", is_flag=True, help="Read every tag once, show the action, and write nothing.")
@click.option(
    "--speed",
    type=SPEED,
    default=1.0,
    help="For a simulation that runs this many times faster than life. The service needs --caller-clock.",
)
@with_service
def connect(service: ServiceAddress, file: Path, only_check: bool, speed: float) -> None:
    """Close the loop on the devices in FILE, over OPC UA, Modbus TCP, MQTT or BACnet/IP.

    Each period it reads their tags, asks the service, and writes the action while `remote` is set.
    """
    import logging

    from bumpless.client import AsyncClient
    from bumpless.connect.check import check
    from bumpless.connect.connector import Connector, run
    from bumpless.connect.tagmap import load_site

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("bumpless.connect").setLevel(logging.INFO)
    site = load_site(file)

    async def work() -> "list[CheckReport] | None":
        async with AsyncClient(*service) as client:
            if only_check:
                return await check(site, client, speed)
            await Connector(site, client, speed).run(until_signalled=True)
            return None

    if findings := run(work(), brokered=site.brokered):
        _show(findings)


def _show(findings: "list[CheckReport]") -> None:
    for each in findings:
        rows = [(*row[:-1], row.problem or "ok") for row in each.rows]
        click.echo(f"{each.device} at {each.at}\n{table(('TAG', 'ADDRESS', 'VALUE', 'RANGE', ''), rows)}")
        click.echo(f"{each.verdict}\n")
    faulty = sum(not each.ok for each in findings)
    click.echo(f"Nothing was written. {f'Problems on {faulty} of {len(findings)}.' if faulty else 'All is well.'}")
    if faulty:
        raise click.exceptions.Exit(1)


@main.command()
@click.option("--port", type=click.IntRange(0, 65535), default=5020, help="Modbus TCP port, on 127.0.0.1.")
@click.option("--speed", type=SPEED, default=1.0, help="How many times faster than life it runs.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Picks the weather and the targets.")
def plc(port: int, speed: float, seed: int) -> None:
    """Simulate a PLC on the shipped coil, to try `connect` on. It names the file that maps its tags.

    Its own PI controller has the valve until a heartbeat comes, and again when that stops.
    """
    import asyncio
    from contextlib import suppress
    from importlib.resources import files

    try:
        from bumpless.simulators.plc import CoilPlc
    except ImportError as error:
        raise missing_extra("the simulated PLC", "modbus", error) from None

    async def work() -> None:
        async with CoilPlc(port, seed) as simulated:
            click.echo(f"A simulated PLC is at modbus://127.0.0.1:{simulated.port}/1. Ctrl-C ends it.")
            click.echo(f"Its tags are mapped in {Path(str(files('bumpless')), 'policies/coil/connect.yaml').resolve()}")
            async for line in simulated.run(speed):
                click.echo(line)

    with suppress(KeyboardInterrupt):
        asyncio.run(work())
