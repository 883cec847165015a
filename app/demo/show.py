"""Runs the devices and tells the story. It has a process of its own, and knows the service only over HTTP."""

import json
import os
import shlex
import time
from contextlib import suppress
from pathlib import Path

from bumpless.app.demo.fleet import Fleet, heater_boards, water_mains
from bumpless.app.demo.story import Steps, story
from bumpless.client import Client, ServiceError
from bumpless.plant import load_plant

STORY_STEP_S = 0.125
IDLE_STEP_S = 2.0
SHUTDOWN_S = 5.0
EXAMPLE = {"plant": "heater", "device": "my-heater", "state": {"temperature": 48.5, "target": 50}}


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
    curl = ["curl", "-s", f"{url}/act", "-H", f"Authorization: Bearer {keys['act']}", "-d", json.dumps(EXAMPLE)]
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
