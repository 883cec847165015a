"""A plant where any lapse of device memory shows: whoever acts, the action climbs by exactly one each period."""

import time

import httpx
from onnx import helper

from tests.support.plants import linear_model, onnx_model, write_plant, write_version

RAMP = """\
plant: ramp
period_s: 10
state:
  level: {min: 0, max: 1}
action:
  height: {min: 0, max: 9000, max_step: 1, safe: 0}
fallback:
  height: {constant: 9000}
"""
FIRST_PROPOSAL, STRIDE = 5000, 4


def counting():
    """Proposes one stride more at each of a device's decisions, which it counts in its memory."""
    nodes = [
        helper.make_node("Add", ["memory", "stride"], ["next_memory"]),
        helper.make_node("Add", ["memory", "first"], ["action"]),
    ]
    column = ["batch", 1]
    shapes = {"state": column, "memory": column}, {"action": column, "next_memory": column}
    return onnx_model(nodes, *shapes, stride=[STRIDE], first=[FIRST_PROPOSAL])


def write_ramp(folder):
    write_plant(folder, RAMP)
    write_version(folder, "ramp-v1", counting())
    write_version(folder, "ramp-v2", linear_model([0], 8000))
    return folder


def is_sharing(replica):
    return "unshared" not in replica.act("probe", [0], plant="ramp", dry_run=True)["reasons"]


class Ramp:
    """A device that reports `applied` only the first time, and repeats a request until it is answered."""

    def __init__(self, name, front):
        self.name, self.front, self.answers = name, front, []

    def request(self):
        step = len(self.answers)
        start = {} if step else {"applied": 0}
        return {"plant": "ramp", "device": self.name, "state": [0], "time": 10 * step, "request_id": step, **start}

    def climb(self, periods, through=None):
        """The new answers."""
        for _ in range(periods):
            self.answers.append(self._ask(through or self.front))
            assert self.answers[-1]["action"] == {"height": len(self.answers)}, self.answers[-3:]
        return self.answers[-periods:]

    def _ask(self, caller):
        while (response := caller.http.post("/act", json=self.request())).status_code == httpx.codes.BAD_GATEWAY:
            time.sleep(0.01)
        return response.raise_for_status().json()
