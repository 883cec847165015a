"""What happens in the demo. Runs in a process of its own, and knows the service only over HTTP."""

import json
import shlex
import time
from contextlib import suppress
from pathlib import Path

from bumpless.app.demo.fleet import Fleet
from bumpless.client import Client, ServiceError
from bumpless.plant import load_plant
from bumpless.simulators.heater import Heater
from bumpless.simulators.setpoint import PressureMain

EXAMPLE = {"plant": "heater", "device": "my-heater", "state": {"temperature": 48.5, "target": 50}}


def tell(url: str, keys: dict[str, str], plants: Path) -> None:
    operator, gateway = Client(url, keys["admin"]), Client(url, keys["act"])
    for version in ("heater-v1", "setpoint-v1"):
        operator.promote(version, percent=100, reason="the shipped version", force=True)
    fleets = [
        Fleet(load_plant(plants / "heater/plant.yaml"), {f"oven-{n:02}": Heater() for n in range(1, 41)}),
        Fleet(load_plant(plants / "setpoint/plant.yaml"), {f"main-{n}": PressureMain() for n in range(1, 7)}),
    ]
    curl = ["curl", f"{url}/act", "-H", f"Authorization: Bearer {keys['act']}", "-d", json.dumps(EXAMPLE)]
    print(f"\nConsole: {url}/console\nSign in with: {keys['admin']}\n\n{shlex.join(curl)}\n", flush=True)
    while True:
        for fleet in fleets:
            with suppress(ServiceError):
                fleet.step(gateway)
        time.sleep(0.5)
