"""A version that is slow to load or to run holds up no stop."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from onnx import helper

from tests.support.plants import onnx_model, oven
from tests.support.waiting import eventually

LOADING_WAITS = """
import os, time
from bumpless.app.store import Store
load = Store.bundle
def held_up(store, digest):
    while os.path.exists(store.folder.with_name("hold")):
        time.sleep(0.01)
    return load(store, digest)
Store.bundle = held_up
import bumpless.cli
bumpless.cli.main()
"""


def test_a_stop_reaches_the_rest_of_a_batch_that_a_slow_version_is_deciding(fleet):
    width, depth = 100_000, 14
    nodes = [
        helper.make_node("MatMul", ["state", "up"], ["0"]),
        *(helper.make_node("Sin", [str(layer)], [str(layer + 1)]) for layer in range(depth)),
        helper.make_node("MatMul", [str(depth), "down"], ["action"]),
    ]
    weights = {"up": np.full((2, width), 0.1), "down": np.full((width, 1), -1e-3)}
    plant = fleet("slow").with_devices(3_000)
    plant.upload("old", onnx_model(nodes, {"state": ["batch", 2]}, {"action": ["batch", 1]}, **weights))
    plant.promote("old", percent=100)
    with ThreadPoolExecutor() as pool:
        batch = pool.submit(plant.ask)
        eventually(lambda: plant.status()["device_counts"]["known"])
        assert plant.server.act("single", [45, 50], plant="slow")["source"] == "policy"
        plant.server.set_mode("slow", "stop")
    answers = list(batch.result().values())
    assert (answers[0]["source"], answers[-1]["source"]) == ("policy", "safe")
    assert {answer["version"] for answer in answers} == {"slow-old"}


def test_while_a_bundle_loads_the_fallback_acts_and_a_stop_gets_through(serve, tmp_path):
    plant = oven(tmp_path / "oven")
    server = serve(plant, command=[sys.executable, "-c", LOADING_WAITS])
    server.promote("oven-v1")
    server.act("d", [40, 50])
    (server.data / "hold").touch()
    (plant / "plant.yaml").write_text((plant / "plant.yaml").read_text().replace("max: 100, max_s", "max: 30, max_s"))
    eventually(lambda: server.act("d", [40, 50])["action"]["power"] <= 30)
    answer = server.act("d", [40, 50])
    assert (answer["source"], answer["version"]) == ("fallback", "oven-v1")
    server.set_mode("oven", "stop", device="d")
    assert server.act("d", [40, 50])["source"] == "safe"
    (server.data / "hold").unlink()
    eventually(lambda: server.act("e", [40, 50])["source"] == "policy")
