"""The simulated devices, and what happens to them. This has a process of its own, and knows the service only by HTTP.

The story runs one day twice, causes a fault and offers two candidates; all that follows is the service's doing.
"""

import json
import os
import shlex
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import gymnasium
import numpy as np

from bumpless.arrays import Floats
from bumpless.bundle import archive, load_bundle, write_bundle
from bumpless.bundle.builder import Graph
from bumpless.client import Client, ServiceError
from bumpless.client.calls import Call, encode
from bumpless.plant import Plant, load_plant
from bumpless.simulators.coil import DAY, FAN_ON, FAN_STOPS, FIRST_MINUTE, Coil
from bumpless.simulators.heater import Heater
from bumpless.simulators.setpoint import PressureMain

BOARDS = 120  # with these names, enough that the first stage, 5 %, of each candidate can be judged
MAINS = AIR_HANDLERS = 8
DAY_STEPS = FAN_STOPS - FIRST_MINUTE
POOR = "heater-v0"

Steps = Iterator[str | None]  # a line to say, or None to let the devices take a step

SETTLING_S = 15  # time to sign in
FAULT_S = 10
PAUSE_S = 4
PATIENCE_S = 120  # someone may have stopped the plant, or taken the rollout in hand

STORY_STEP_S = 0.1
IDLE_STEP_S = 2.0
SHUTDOWN_S = 5.0
EXAMPLE = {"plant": "coil", "device": "my-unit", "state": {"supply": 19.5, "target": 20, "outdoor": 4, "fan": "on"}}


@dataclass
class SimulatedDevice:
    name: str
    process: gymnasium.Env[Floats, Floats]
    state: Floats
    answer: dict[str, Any] = field(default_factory=dict)
    reward: float | None = None
    dead_sensor: str | None = None

    def request(self, plant: Plant, now: float) -> dict[str, Any]:
        state: dict[str, Any] = dict(zip(plant.signals, self.state.round(3).tolist(), strict=True))
        state |= {name: values[int(state[name])] for name, values in plant.categories.items()}
        if self.dead_sensor:
            state[self.dead_sensor] = None
        sent = {"plant": plant.plant, "device": self.name, "state": state, "time": now}
        return sent | ({"applied": self.answer["action"], "reward": self.reward} if self.answer else {})

    def follow(self, plant: Plant, answer: dict[str, Any]) -> None:
        self.answer = answer
        self.state, reward, *_ = self.process.step(np.array([answer["action"][name] for name in plant.actions]))
        self.reward = round(float(reward), 4)


class DemoFleet:
    def __init__(self, plant: Plant, devices: list[SimulatedDevice]) -> None:
        self.plant, self.devices = plant, devices
        self.clock = float(int(time.time()))

    def step(self, client: Client) -> None:
        requests = [device.request(self.plant, self.clock) for device in self.devices]
        answers = client.send(Call("POST", "/act/batch", encode({"requests": requests})))["decisions"]
        for device, answer in zip(self.devices, answers, strict=True):
            device.follow(self.plant, answer)
        self.clock += self.plant.period_s


def heater_boards(plant: Plant) -> DemoFleet:
    """Each is worn to its own degree. One seed gives them all the same targets, as if they followed one recipe."""
    makes = np.random.default_rng(0).uniform((19, 0.8), (23, 0.92), (BOARDS, 2))
    boards = [Heater(ambient_c, strength) for ambient_c, strength in makes.tolist()]
    return DemoFleet(plant, [_started(f"heater-{number:03}", board, seed=0) for number, board in enumerate(boards, 1)])


def water_mains(plant: Plant) -> DemoFleet:
    return DemoFleet(plant, [_started(f"main-{number}", PressureMain(), seed=number) for number in range(1, MAINS + 1)])


def air_handlers(plant: Plant) -> DemoFleet:
    """Just before their fans start, on the same day at every call."""
    units = [_started(f"unit-{number}", Coil(), seed=number) for number in range(1, AIR_HANDLERS + 1)]
    return DemoFleet(plant, units)


def _started(name: str, process: gymnasium.Env[Floats, Floats], seed: int) -> SimulatedDevice:
    return SimulatedDevice(name, process, process.reset(seed=seed)[0])


def one_day(gateway: Client, fleet: DemoFleet) -> tuple[float, float]:
    """The air handlers' mean error and valve travel while their fans run. It leaves them to live that day again."""
    steps = []
    for _ in range(DAY_STEPS):
        states = [device.state for device in fleet.devices]
        fleet.step(gateway)
        steps.append(np.column_stack([states, [device.answer["action"]["valve"] for device in fleet.devices]]))
    fleet.step(gateway)  # so that the service sees the fans stop
    fleet.devices = air_handlers(fleet.plant).devices
    fleet.clock += (DAY - DAY_STEPS - 1) * fleet.plant.period_s
    supply, target, _, _, valve = np.array([step for step in steps if step[0, 3] == FAN_ON]).T
    return float(np.abs(supply - target).mean()), float(np.abs(np.diff(valve)).sum(axis=1).mean())


def before_and_after(operator: Client, gateway: Client, coils: DemoFleet) -> str:
    error, travel = one_day(gateway, coils)
    operator.promote("coil-v1", percent=100, reason="it beat the PI in training")
    our_error, our_travel = one_day(gateway, coils)
    return (
        f"  under their tuned PI:        mean error {error:.2f} degC, valve travel {travel:.0f}% a day\n"
        f"  with coil-v1's correction:   mean error {our_error:.2f} degC, valve travel {our_travel:.0f}% a day\n"
        f"That is {1 - our_error / error:.0%} less error, for {our_travel / travel:.1f} times the travel."
    )


def story(operator: Client, console: str, plants: Path, boards: DemoFleet, mains: DemoFleet) -> Steps:
    main = mains.devices[2]
    yield f"{len(boards.devices)} heater boards and {len(mains.devices)} water mains are running, faster than life."
    yield f"Watch {main.name}: {console}/device?{urlencode({'plant': 'setpoint', 'device': main.name})}"
    yield from _wait(SETTLING_S)
    yield from _fail_sensor(main, "current_setpoint")
    yield f"Watch the rollouts: {console}/rollout?plant=heater"

    def offer(version: str, what: str) -> Steps:
        yield from _wait(PAUSE_S)
        operator.promote(version, auto=True, reason=what)
        yield f"{version} {what}. It meets every expectation, and starts in shadow."
        yield from _follow_rollout(operator, version)

    operator.push(POOR, aiming_low(plants / "heater/heater-v1", boards.plant))
    yield from offer(POOR, "holds the boards several degrees too cold")
    yield from offer("heater-v1", "corrects the boards' PID")
    yield "The boards are worn, and weaker than those it was trained on. The console shows that as drift."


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


def run(url: str, keys: dict[str, str], plants: Path) -> None:
    """Goes on until its process is ended."""
    os.environ["no_proxy"] = "*"  # the service is on this machine
    operator, gateway = Client(url, keys["admin"]), Client(url, keys["act"])
    boards = heater_boards(load_plant(plants / "heater/plant.yaml"))
    mains = water_mains(load_plant(plants / "setpoint/plant.yaml"))
    coils = air_handlers(load_plant(plants / "coil/plant.yaml"))
    stages = {each["version"]: each["stage"] for each in operator.get("/policies")["policies"]}
    if stages["coil-v1"] == "registered":
        _say(f"\n{AIR_HANDLERS} simulated air handlers live through the same day twice, on this service's decisions:")
        _say(before_and_after(operator, gateway, coils))
    if stages["setpoint-v1"] == "registered":
        operator.promote("setpoint-v1", percent=100, reason="the shipped version")
    _say(_welcome(url, keys))

    turns = [mains, boards, coils, boards, boards]  # rollouts need many decisions, and the fault should stay in view
    if POOR not in stages and stages["heater-v1"] == "registered":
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


def _tell(steps: Steps, gateway: Client, turns: list[DemoFleet]) -> None:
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


def _take_turns(gateway: Client, turns: list[DemoFleet], each_s: float) -> None:
    for fleet in turns:
        end = time.monotonic() + each_s
        try:
            fleet.step(gateway)
        finally:
            time.sleep(max(end - time.monotonic(), 0))


def _say(text: str) -> None:
    with suppress(BrokenPipeError):  # a reader such as `head` has had enough
        print(text, flush=True)


def aiming_low(shipped: Path, plant: Plant) -> bytes:
    """A zipped bundle of a proportional controller with no bias, under the `shipped` bundle's monitor."""
    bundle, graph = load_bundle(shipped), Graph()
    graph.add("action", "Clip", graph.apply("MatMul", "state", [[-5.0], [5.0]]), 0.0, 100.0)
    model = graph.model({"state": len(plant.signals)}, {"action": 1})
    examples = np.array([example.state for example in bundle.manifest.examples])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, POOR)
        write_bundle(folder, plant, model, bundle.monitor, examples, {}, bundle.reference)
        return archive.zip_files(archive.read_files(folder))
