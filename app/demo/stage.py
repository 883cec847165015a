"""Sets the demo up: the service in this process, and the devices and their story in another."""

import json
import math
import shutil
import tempfile
from contextlib import ExitStack, closing
from importlib.resources import as_file, files
from pathlib import Path

from bumpless.app import server
from bumpless.app.access.keys import KEYS_FILE
from bumpless.app.service import Service
from bumpless.app.settings import Settings
from bumpless.app.workers.worker import Worker
from bumpless.errors import ConflictError

PLANTS = "demo-plants"
KEPT_DAYS = 1 / 24  # so that a demo left running does not fill the disk


def run_demo(host: str, port: int, data: Path | None, own_admin_key: str | None) -> None:
    with ExitStack() as cleanup:
        folder = data or Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bumpless-demo-")))
        plants = _copy_plants(folder)

        async def perform(service: Service, url: str) -> None:
            await service.keys.provide_first(own_admin_key, folder)
            keys = json.loads((folder / KEYS_FILE).read_bytes())
            with closing(Worker("demo", niceness=5)) as devices:
                await devices.within(math.inf).run_named("bumpless.app.demo.story:tell", url, keys, plants)

        server.serve(Settings(plants, folder, host, port, caller_clock=True, retention_days=KEPT_DAYS), perform)


def _copy_plants(data: Path) -> Path:
    """A copy, which the user may edit. It also marks the folder as a demo's."""
    plants = data / PLANTS
    if not plants.is_dir():
        if data.exists() and any(data.iterdir()):
            raise ConflictError(f"{data} is not empty, and the demo changes what it finds: give it a folder of its own")
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        with as_file(files("bumpless") / "policies") as shipped:
            shutil.copytree(shipped, plants, copy_function=shutil.copyfile)
    return plants
