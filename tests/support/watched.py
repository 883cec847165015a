"""An oven with alarms, and devices of it that go by the caller's clock."""

import itertools

from tests.support.plants import OVEN

WATCHED = f"""{OVEN}\
alarms:
  - {{name: off-target, error: {{temperature: 5}}, for_s: 20, then: fallback}}
  - {{name: scorching, when: {{temperature: {{above: 70}}}}, then: safe}}
  - {{name: chilly, when: {{temperature: {{below: 10}}}}}}
"""
WELL, OFF, SCORCHING, CHILLY = [50, 50], [40, 50], [72, 70], [9, 20]

_numbers = itertools.count()


class Oven:
    def __init__(self, server, name=None):
        self.server, self.name, self._clock = server, name or f"oven-{next(_numbers)}", itertools.count(0, 10)

    def run(self, state, steps=1, through=None, **fields):
        """The last answer."""
        caller = through or self.server
        return [caller.act(self.name, state, time=next(self._clock), **fields) for _ in range(steps)][-1]

    def alarms(self, **query):
        return self.server.get("/plants/oven/alarms", device=self.name, **query)["alarms"]

    def acknowledge(self, **body):
        return self.server.post(f"/plants/oven/alarms/{self.alarms()[0]['id']}/acknowledge", body)


def flood(server, count, state, name="flood"):
    requests = [{"device": f"{name}-{number}", "state": state, "time": 0} for number in range(count)]
    return server.post("/act/batch", {"requests": requests})["decisions"]
