"""Simulated heater boards that call a real service."""

from importlib.resources import files

from bumpless.plant import load_plant
from bumpless.simulators.heater import Heater

PLANT = load_plant(files("bumpless.policies") / "heater" / "plant.yaml")


class Boards:
    """Each heater gets the share `delivered` of the power asked for, and says so if it `reports`."""

    def __init__(self, server, count=2):
        self._server, self._time = server, 1_800_000_000
        self._boards = [Heater(hold_s=10**9) for _ in range(count)]
        self._sent = [{"state": board.reset(seed=0)[0].tolist()} for board in self._boards]

    def run(self, steps, delivered=1.0, *, reports=False):
        for _ in range(steps):
            self._time += PLANT.period_s
            shared = {"plant": "heater", "time": self._time}
            requests = [{"device": f"board-{index}", **shared, **sent} for index, sent in enumerate(self._sent)]
            for index, answer in enumerate(self._server.post("/act/batch", {"requests": requests})["decisions"]):
                power = delivered * answer["action"]["power"]
                state, reward, *_ = self._boards[index].step([power])
                self._sent[index] = {"state": state.tolist(), "reward": reward, "applied": power if reports else None}
