"""A plant of one test's own on a shared server, and devices that earn what the test says."""

import numpy as np

from tests.support.plants import OVEN, linear_model, write_plant, write_version, zipped
from tests.support.waiting import eventually

STATE = {"temperature": 45, "target": 50}
SHORT_BLOCKS = "block_s: 40, washout_s: 10"
# What each version proposes. `new` and `next` are within one step of `old`.
POWERS = {"old": 50, "new": 60, "next": 55}


class Fleet:
    def __init__(self, server, name, extra=""):
        self.server, self.name, self.folder = server, name, server.policies / name
        self.rng, self.clock = np.random.default_rng(0), 4_000_000
        self.devices, self._rewards = [], {}
        self.rewrite(extra)

    def rewrite(self, extra):
        """Replaces what follows the oven's limits, and waits until that is in force."""
        path = f"/plants/{self.name}"
        before = self.server.http.get(path).json().get("plant_hash")
        write_plant(self.folder, OVEN.replace("oven", self.name) + extra + "\n")
        eventually(lambda: self.server.http.get(path).json().get("plant_hash") != before)

    def bundle(self, version, model=None):
        model = model or linear_model([0, 0], POWERS[version])
        return zipped(write_version(self.folder, self[version], model, into=self.folder.with_name(".bundles")))

    def upload(self, version, model=None):
        response = self.server.http.put(f"/policies/{self[version]}", content=self.bundle(version, model))
        assert response.status_code == 201, response.text

    def with_versions(self, *versions, live="old"):
        for version in (live, *versions) if live else versions:
            self.upload(version)
        if live:
            self.promote(live, percent=100)
        return self

    def with_devices(self, count):
        self.devices = [f"d{number}" for number in range(count)]
        return self

    def __getitem__(self, version):
        return f"{self.name}-{version}"

    def post(self, version, verb, **body):
        return self.server.http.post(f"/policies/{self[version]}/{verb}", json=body or None)

    def promote(self, version, **body):
        return self.server.post(f"/policies/{self[version]}/promote", body or None)

    def roll_back(self, version, **body):
        return self.server.post(f"/policies/{self[version]}/rollback", body or None)

    def version(self, version):
        return self.server.get(f"/policies/{self[version]}")

    def stage(self, version):
        return self.version(version)["stage"]

    def status(self):
        return self.server.get(f"/plants/{self.name}", limit=0)

    def steps(self):
        """Oldest first."""
        return [event for event in self.status()["history"][::-1] if event["kind"] == "rollout"]

    def ask(self, fields=lambda device: {}):
        """One decision for each device, a period after the last."""
        self.clock += 10
        common = {"plant": self.name, "state": STATE, "time": self.clock}
        requests = [
            {**common, "device": device, "reward": self._rewards.pop(device, None), **fields(device)}
            for device in self.devices
        ]
        return dict(zip(self.devices, self.server.post("/act/batch", {"requests": requests})["decisions"], strict=True))

    def on(self, version, fields=lambda device: {}):
        return {device for device, answer in self.ask(fields).items() if answer["version"] == self[version]}

    def earning(self, **gains):
        """A reward of noise, and of a gain that depends on the version."""
        gains = {self[version]: gain for version, gain in gains.items()}
        return lambda device, answer: self.rng.normal() + gains.get(answer["version"], 0)

    def run(self, periods, earn=lambda device, answer: None, fields=lambda device: {}):
        """Returns the answers. Each reward goes with the device's next request."""
        answers = []
        for _ in range(periods):
            latest = self.ask(fields)
            self._rewards = {device: earn(device, answer) for device, answer in latest.items()}
            answers += latest.values()
        return answers

    def evidence(self, wanted=lambda evidence: True):
        """The first that is as wanted."""
        found = [None]

        def arrived():
            found[0] = self.status()["rollout"]["evidence"]
            return found[0] and wanted(found[0])

        try:
            eventually(arrived)
        except AssertionError:
            raise AssertionError(f"the evidence stayed at {found[0]}") from None
        return found[0]

    def lacks(self, *phrases):
        return self.evidence(lambda evidence: all(phrase in " ".join(evidence["lacking"]) for phrase in phrases))

    def reaches(self, version, stage):
        try:
            eventually(lambda: self.stage(version) == stage)
        except AssertionError:
            raise AssertionError(self.status()["rollout"]) from None


def counted(evidence):
    return evidence["candidate"]["decisions"] + evidence["control"]["decisions"]


def measure(evidence, name):
    return next(each for each in evidence["measures"] if each["name"] == name)
