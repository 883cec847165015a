"""What an operator does meanwhile: uploads, promotions, rollbacks and stops."""

import time

from bumpless.bundle import archive
from tests.support.faults.checks import Order
from tests.support.faults.fleet import HALTED
from tests.support.plants import linear_model, rehashed, write_version

CANDIDATES = ["oven-v2", "oven-wild"]


class Operator:
    def __init__(self, stage):
        self._stage, self._server, self._rng, self._done = stage, stage.server, stage.rng, stage.done
        plant = stage.server.policies
        self._bundle = archive.read_files(write_version(plant, "oven-bad", linear_model([1, 1], 0), into=plant.parent))

    def upload_corrupt_bundle(self):
        response = self._server.http.put("/policies/oven-bad", content=corrupted(self._bundle, self._rng))
        self._stage.expect(response.is_client_error, f"a corrupt bundle got {response.status_code}: {response.text}")
        self._done["Corrupt bundles"] += 1

    def promote_or_roll_back(self):
        stages = {each["version"]: each["stage"] for each in self._server.get("/policies")["policies"]}
        version, reach = self._rng.choice(CANDIDATES), self._rng.choice([50, 100, 100])
        if in_use := [name for name in CANDIDATES if stages[name] not in ("registered", "rolled_back")]:
            self._ordered(in_use[0], self._server.post(f"/policies/{in_use[0]}/rollback"))
        else:
            self._lift(version)
            self._server.promote(version, percent=reach)
        self._done["Rollbacks" if in_use else "Promotions"] += 1

    def stop_or_resume(self):
        if HALTED in self._server.get("/plants/oven")["device_modes"]:
            self._lift(None)
            self._server.set_mode("oven", "auto", device=HALTED)
        else:
            self._ordered(None, self._server.set_mode("oven", "stop", device=HALTED))
            self._done["Stops"] += 1

    def _ordered(self, version, reply):
        if reply["saved"]:
            self._stage.orders.append(Order(version, time.time()))

    def _lift(self, version):
        for order in self._stage.orders:
            if order.version == version:
                order.until = min(order.until, time.time())


def corrupted(files, rng):
    """The zip of a bundle, spoilt at one of the depths at which it is checked."""
    whole, actor = archive.zip_files(files), files[archive.ACTOR]

    def with_actor(content):
        return archive.zip_files(rehashed(files, archive.ACTOR, content))

    return rng.choice(
        [
            whole[: rng.randrange(len(whole) - 1)],
            whole.replace(actor, rng.randbytes(len(actor))),
            archive.zip_files({**files, archive.ACTOR: linear_model([1, 2], 0)}),
            with_actor(actor[: rng.randrange(len(actor) // 2)]),
            with_actor(linear_model([1, 2], 0)),
            with_actor(linear_model([1, float("nan")], 0)),
        ]
    )
