"""What happens in the demo. It causes a fault and offers two candidates; all that follows is the service's doing."""

import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode

from bumpless.app.demo.candidates import with_offsets
from bumpless.app.demo.fleet import Fleet, SimulatedDevice
from bumpless.client import Client

Steps = Iterator[str | None]  # a line to say, or None to let the devices take a step

SETTLING_S = 15  # time to sign in
FAULT_S = 10
PAUSE_S = 4
PATIENCE_S = 120  # someone may have stopped the plant, or taken the rollout in hand


def story(operator: Client, console: str, plants: Path, boards: Fleet, mains: Fleet) -> Steps:
    main = mains.devices[2]
    yield f"{len(boards.devices)} heater boards and {len(mains.devices)} water mains are running, faster than life."
    yield f"Watch {main.name}: {console}/device?{urlencode({'plant': 'setpoint', 'device': main.name})}"
    yield from _wait(SETTLING_S)
    yield from _fail_sensor(main, "current_setpoint")
    yield f"Watch the rollouts: {console}/rollout?plant=heater"

    def offer(version: str, offsets: dict[str, float], what: str) -> Steps:
        yield from _wait(PAUSE_S)
        operator.push(version, with_offsets(plants / "heater/heater-v1", boards.plant, version, offsets))
        operator.promote(version, auto=True, reason=what)
        yield f"{version} {what}. It meets every expectation, and starts in shadow."
        yield from _follow_rollout(operator, version)

    yield from offer("heater-v2", {"temperature": 8}, "reads the temperature 8 degC too high")
    yield from offer("heater-v3", {"target": 0.4}, "aims 0.4 degC higher, to make up for the boards' wear")


def _wait(seconds: float) -> Steps:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield None


def _fail_sensor(device: SimulatedDevice, signal: str) -> Steps:
    device.dead_sensor = signal
    yield f"The pressure sensor of {device.name} fails."
    yield None
    yield f"  In control: {device.answer['source']} ({', '.join(device.answer['reasons'])})"
    yield from _wait(FAULT_S)
    device.dead_sensor = None
    yield "The sensor works again."
    for readings, _ in enumerate(_wait(FAULT_S), 1):
        yield None
        if device.answer["source"] == "policy":
            yield f"  In control: policy, after {readings} good readings"
            return


def _follow_rollout(operator: Client, version: str) -> Steps:
    """Reads out the history's entries on a version, until it is no longer the candidate."""
    told, end = 1, time.monotonic() + PATIENCE_S
    while time.monotonic() < end:
        yield from _wait(1)
        status = operator.get("/plants/heater", limit=0)
        steps = [event for event in status["history"] if (event["kind"], event["subject"]) == ("rollout", version)]
        for event in steps[::-1][told:]:
            stage = "live on every board" if event["state"]["live"] == version else f"at {event['state']['percent']:g}%"
            outcome = "rolled back" if event["action"] == "rollback" else stage
            yield f"  {version} is {outcome} ({event['who']}): {event['why'] or 'no reason given'}"
        told = len(steps)
        if status["rollout"]["candidate"] != version:
            return
    raise TimeoutError(f"{version} is still undecided; the console says what is lacking")
