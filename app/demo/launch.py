"""Sets the demo up: the service in this process, and the devices and their story in another."""

import asyncio
import json
import math
import shutil
import signal
import tempfile
from contextlib import ExitStack, closing
from importlib.resources import as_file, files
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from bumpless.app import server
from bumpless.app.access.keys import KEYS_FILE
from bumpless.app.service import Service
from bumpless.app.settings import Settings
from bumpless.app.workers.worker import Worker, WorkerModule
from bumpless.errors import BumplessError, ConflictError, missing_extra
from bumpless.plant import PLANT_FILE

if TYPE_CHECKING:
    from bumpless.app.demo import over_modbus, story
else:
    over_modbus = WorkerModule("bumpless.app.demo.over_modbus")
    story = WorkerModule("bumpless.app.demo.story")

PLANTS = "demo-plants"
SHIPPED = {"coil": "coil-v1", "heater": "heater-v1", "setpoint": "setpoint-v1"}
KEPT_DAYS = 1 / 24  # so that a demo left running does not fill the disk
ROLLOUT_RULES = """\
rollout:                            # the demo's own, so that a stage takes seconds
  block_s: 120
  margin: {reward: 0.1, intervention_rate: 0.3}   # 0.1 is as much as being one more degree off target
"""


def run_demo(host: str, port: int, data: Path | None, own_admin_key: str | None, connect: bool = False) -> None:
    if connect and not find_spec("pymodbus"):
        raise missing_extra("--connect modbus", "modbus")
    shutdown = server.Shutdown([signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
    with ExitStack() as cleanup:
        folder = data or Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bumpless-demo-")))
        plants = _copy_plants(folder)

        async def perform(service: Service, url: str) -> None:
            await service.keys.provide_first(own_admin_key, folder)
            keys = json.loads((folder / KEYS_FILE).read_bytes())
            url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
            with closing(Worker("demo")) as worker, closing(Worker("plc")) as plc:
                parts = [worker.within(math.inf).run(story.run, url, keys, plants)]
                if connect:
                    parts.append(plc.within(math.inf).run(over_modbus.run, url, keys, plants / "coil"))
                await asyncio.gather(*parts)

        settings = Settings(plants, folder, host, port, caller_clock=True, retention_days=KEPT_DAYS)
        try:
            server.serve(settings, shutdown, perform)
        except* BumplessError as failures:
            raise failures.exceptions[0] from None


def _copy_plants(data: Path) -> Path:
    """A copy, which the user may edit. It also marks the folder as a demo's."""
    plants = data / PLANTS
    if not plants.is_dir() and data.exists() and any(data.iterdir()):
        raise ConflictError(f"{data} is not empty, and the demo changes what it finds: give it a folder of its own")
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    with as_file(files("bumpless") / "policies") as shipped:
        for plant, version in SHIPPED.items():
            if (plants / plant).exists():
                continue
            shutil.copytree(shipped / plant / version, plants / plant / version)
            rules = ROLLOUT_RULES if plant == "heater" else ""
            (plants / plant / PLANT_FILE).write_bytes((shipped / plant / PLANT_FILE).read_bytes() + rules.encode())
    return plants
