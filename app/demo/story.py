"""The simulated devices, and what happens to them. This has a process of its own, and knows the service only by HTTP.

The story causes a fault and offers two candidates; all that follows is the service's doing.
"""

import json
import os
import shlex
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import gymnasium
import numpy as np
import onnx
from onnx import helper, numpy_helper

from bumpless.arrays import Floats
from bumpless.bundle import archive, open_bundle, write_bundle
from bumpless.client import Client, ServiceError
from bumpless.client.calls import Call, encode
from bumpless.plant import Plant, load_plant
from bumpless.simulators.heater import Heater
from bumpless.simulators.setpoint import PressureMain

BOARDS = 120  # enough that the first stage, 5 %, can be judged
MAINS = 8

Steps = Iterator[str | None]  # a line to say, or None to let the devices take a step

SETTLING_S = 15  # time to sign in
FAULT_S = 10
PAUSE_S = 4
PATIENCE_S = 120  # someone may have stopped the plant, or taken the rollout in hand

STORY_STEP_S = 0.125
IDLE_STEP_S = 2.0
SHUTDOWN_S = 5.0
EXAMPLE = {"plant": "heater", "device": "my-heater", "state": {"temperature": 48.5, "target": 50}}


@dataclass
class SimulatedDevice:
    name: str
    process: gymnasium.Env[Floats, Floats]
    state: Floats
    answer: dict[str, Any] = field(default_factory=dict)
    reward: float | None = None
    dead_sensor: str | None = None

    def request(self, plant: Plant, now: float) -> dict[str, Any]:
        state = dict(zip(plant.signals, self.state.round(3).tolist(), strict=True))
        if self.dead_sensor:
            state[self.dead_sensor] = None
        sent = {"plant": plant.plant, "device": self.name, "state": state, "time": now}
        return sent | ({"applied": self.answer["action"], "reward": self.reward} if self.answer else {})

    def follow(self, plant: Plant, answer: dict[str, Any]) -> None:
        self.answer = answer
        self.state, reward, *_ = self.process.step(np.array([answer["action"][name] for name in plant.actions]))
        self.reward = round(float(reward), 4)


class Fleet:
    def __init__(self, plant: Plant, devices: list[SimulatedDevice]) -> None:
        self.plant, self.devices = plant, devices
        self._clock = float(int(time.time()))

    def step(self, client: Client) -> None:
        requests = [device.request(self.plant, self._clock) for device in self.devices]
        answers = client.send(Call("POST", "/act/batch", encode({"requests": requests})))["decisions"]
        for device, answer in zip(self.devices, answers, strict=True):
            device.follow(self.plant, answer)
        self._clock += self.plant.period_s


def heater_boards(plant: Plant) -> Fleet:
    """Each is worn to its own degree. One seed gives them all the same targets, as if they followed one recipe."""
    makes = np.random.default_rng(0).uniform((19, 0.8), (23, 0.92), (BOARDS, 2))
    boards = [Heater(ambient_c, strength) for ambient_c, strength in makes.tolist()]
    return Fleet(plant, [_started(f"board-{number:03}", board, seed=0) for number, board in enumerate(boards, 1)])


def water_mains(plant: Plant) -> Fleet:
    return Fleet(plant, [_started(f"main-{number}", PressureMain(), seed=number) for number in range(1, MAINS + 1)])


def _started(name: str, process: gymnasium.Env[Floats, Floats], seed: int) -> SimulatedDevice:
    return SimulatedDevice(name, process, process.reset(seed=seed)[0])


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


def run(url: str, keys: dict[str, str], plants: Path, shipped: dict[str, str]) -> None:
    """Goes on until its process is ended. `shipped` names each plant's first version."""
    os.environ["no_proxy"] = "*"  # the service is on this machine
    operator, gateway = Client(url, keys["admin"]), Client(url, keys["act"])
    boards = heater_boards(load_plant(plants / "heater/plant.yaml"))
    mains = water_mains(load_plant(plants / "setpoint/plant.yaml"))
    versions = {each["version"]: each["stage"] for each in operator.get("/policies")["policies"]}
    for version in shipped.values():
        if versions.get(version, "registered") == "registered":
            operator.promote(version, percent=100, reason="the shipped version")
    _say(_welcome(url, keys))

    turns = [mains, boards, boards, boards]  # the rollouts need many decisions, and the fault should stay in view
    if versions.keys() <= set(shipped.values()):
        _tell(story(operator, f"{url}/console", plants, boards, mains), gateway, turns)
    else:
        _say("This data folder has its story already: see the rollout's history.")
    _say("The devices go on, more slowly. Ctrl-C ends the demo.")
    while True:
        with suppress(ServiceError):  # as real devices would, they try again
            _take_turns(gateway, turns, IDLE_STEP_S)


def _welcome(url: str, keys: dict[str, str]) -> str:
    curl = ["curl", "-s", "--noproxy", "*", f"{url}/act"]  # or it would send the key to a proxy
    curl += ["-H", f"Authorization: Bearer {keys['act']}", "-d", json.dumps(EXAMPLE)]
    return (
        f"\nConsole:                {url}/console\n"
        f"Sign in with this key:  {keys['admin']}\n\n"
        f"Ask for a decision yourself:\n{shlex.join(curl)}\n"
    )


def _tell(steps: Steps, gateway: Client, turns: list[Fleet]) -> None:
    started = time.monotonic()
    try:
        for line in steps:
            if line is None:
                _take_turns(gateway, turns, STORY_STEP_S)
            else:
                minutes, seconds = divmod(round(time.monotonic() - started), 60)
                _say(f"{minutes}:{seconds:02}  {line}")
    except (ServiceError, TimeoutError) as error:
        time.sleep(SHUTDOWN_S)  # if the cause is Ctrl-C, this process ends meanwhile and nothing need be said
        _say(f"The story stops here: {error}")


def _take_turns(gateway: Client, turns: list[Fleet], each_s: float) -> None:
    for fleet in turns:
        end = time.monotonic() + each_s
        try:
            fleet.step(gateway)
        finally:
            time.sleep(max(end - time.monotonic(), 0))


def _say(text: str) -> None:
    with suppress(BrokenPipeError):  # a reader such as `head` has had enough
        print(text, flush=True)


def with_offsets(original: Path, plant: Plant, version: str, offsets: Mapping[str, float]) -> bytes:
    """A zipped bundle whose policy reads some signals as higher than they are, up to the end of their range."""
    files = archive.read_files(original)
    bundle, model = open_bundle(files), onnx.load_from_string(files[archive.ACTOR])
    graph = model.graph
    for node in graph.node:
        node.input[:] = ["misread" if name == "state" else name for name in node.input]
    constants = {
        "offsets": [offsets.get(name, 0.0) for name in plant.signals],
        "highest": [signal.range[1] for signal in plant.state.values()],
    }
    graph.initializer.extend(
        numpy_helper.from_array(np.array(row, np.float32), name) for name, row in constants.items()
    )
    graph.node.insert(0, helper.make_node("Add", ["state", "offsets"], ["shifted"]))
    graph.node.insert(1, helper.make_node("Min", ["shifted", "highest"], ["misread"]))

    examples = np.array([example.state for example in bundle.manifest.examples])
    about = {"training": {"made_from": bundle.version, "offsets": dict(offsets)}}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, version)
        write_bundle(folder, plant, model.SerializeToString(), bundle.monitor, examples, about, bundle.reference)
        return archive.zip_files(archive.read_files(folder))
