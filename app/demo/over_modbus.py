"""`demo --connect modbus`: a simulated PLC on the coil, and the real connector. This has a process of its own."""

import asyncio
import os
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from bumpless.client import AsyncClient
from bumpless.connect import connector
from bumpless.connect.tagmap import load_site
from bumpless.simulators.plc import CoilPlc

SPEED = 60  # a minute a second


def run(url: str, keys: dict[str, str], folder: Path) -> None:
    """Goes on until its process is ended. `folder` is the coil's."""
    os.environ["no_proxy"] = "*"  # the service is on this machine
    connector.run(_close_the_loop(url, keys["act"], folder / "connect.yaml"))


async def _close_the_loop(url: str, key: str, path: Path) -> None:
    async with CoilPlc(port=0) as plc, AsyncClient(url, key) as client, asyncio.TaskGroup() as tasks:
        shipped = (files("bumpless") / "policies/coil/connect.yaml").read_text(encoding="utf-8")
        path.write_text(shipped.replace(":5020/", f":{plc.port}/"), encoding="utf-8")
        tasks.create_task(connector.Connector(load_site(path), client, SPEED).run())
        news = (
            f"The coil ahu-1 is driven over Modbus TCP, by the tags in {path}\n"
            f"Watch it: {url}/console/device?plant=coil&device=ahu-1"
        )
        async for _ in plc.run(SPEED):
            if news and plc.connector_has_it:
                with suppress(BrokenPipeError):
                    print(news, flush=True)
                news = ""
