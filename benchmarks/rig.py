"""What the serving benchmarks share: a 17-256-256-6 actor and its plant, a served instance, and wrk."""

import json
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from onnx import helper

from bumpless.bundle import write_bundle
from bumpless.control.monitor import Monitor
from bumpless.drift import Operation, Reference
from bumpless.plant import load_plant
from tests.support.plants import onnx_model, write_plant
from tests.support.server import Server

SIGNALS = [f"s{index}" for index in range(17)]
ACTIONS = [f"a{index}" for index in range(6)]
DEVICES = 5000
VERSION, CANDIDATE = "rig-v1", "rig-v2"
SCRIPT = Path(__file__).with_name("load.lua")


def plant_text(signals=SIGNALS):
    pid = {"pid": {"measure": "s0", "target": "s1", "kp": 0.1, "ki": 0.01}}
    rules = {"rules": [{"when": {"s2": {"above": 0}}, "set": 0.5}, {"set": 0}]}
    plant = {
        "plant": "rig",
        "period_s": 1,
        "state": {name: {"min": -20, "max": 20} for name in signals},
        "action": {name: {"min": -1, "max": 1, "max_step": 0.5, "safe": 0} for name in ACTIONS},
        "interlocks": [{"name": "high", "when": {"s0": {"above": 2}}, "then": {"a0": {"max": 0}}}],
        "fallback": dict(zip(ACTIONS, [pid, pid, rules, "hold", {"constant": 0}, {"constant": 0}], strict=True)),
    }
    return json.dumps(plant, indent=1)


def states(count, seed, signals=SIGNALS):
    """Correlated readings, the same process for any seed."""
    mixing = np.random.default_rng(0).normal(size=(len(signals), len(signals))) / len(signals) ** 0.5
    return np.random.default_rng(seed).normal(size=(count, len(signals))) @ mixing


def actor(signals=SIGNALS):
    rng, sizes = np.random.default_rng(0), [len(signals), 256, 256, len(ACTIONS)]
    nodes, weights, last = [], {}, "state"
    for layer, activation in enumerate(["Relu", "Relu", "Tanh"]):
        weights[f"w{layer}"] = rng.normal(size=sizes[layer : layer + 2]) / sizes[layer] ** 0.5
        weights[f"b{layer}"] = rng.normal(size=sizes[layer + 1]) / 10
        output = "action" if activation == "Tanh" else f"h{layer}"
        nodes += [
            helper.make_node("Gemm", [last, f"w{layer}", f"b{layer}"], [f"z{layer}"]),
            helper.make_node(activation, [f"z{layer}"], [output]),
        ]
        last = output
    return onnx_model(nodes, {"state": ["batch", sizes[0]]}, {"action": ["batch", sizes[-1]]}, **weights)


def write_policies(folder, signals=SIGNALS, versions=(VERSION,)):
    """The plant's folder, with the bundles in it."""
    plant = load_plant(write_plant(folder, plant_text(signals)) / "plant.yaml")
    normal = states(min(20_000, 2_000_000 // len(signals)), 1, signals)
    monitor, reference = Monitor.fit([normal], signals), Reference.fit([Operation.of_states(normal)], signals, [])
    for version in versions:
        write_bundle(folder / version, plant, actor(signals), monitor, normal, {}, reference)
    return folder


@contextmanager
def served(*options, **settings):
    """A `Server` at its defaults, with the actor live."""
    with tempfile.TemporaryDirectory() as scratch:
        policies = write_policies(Path(scratch, "rig"), versions=(VERSION, CANDIDATE))
        server = Server(policies, Path(scratch, "data"), *options, **settings).start()
        try:
            server.promote(VERSION)
            yield server
        finally:
            server.stop()


def plain_body(state):
    return {"device": "DEVICE", "state": state}


def batch_call(devices, states):
    """The path, body and headers of a call to `/act/batch`."""
    requests = [
        {"device": device, "state": state} for device, state in zip(devices, states.round(4).tolist(), strict=True)
    ]
    return "/act/batch", msgspec.json.encode({"requests": requests}), {}


def v2_call(devices, states):
    """The same in binary tensors, as `tritonclient.http` sends them."""
    names = b"".join(len(name).to_bytes(4, "little") + name for name in map(str.encode, devices))
    tensors = {
        "state": ("FP32", states.shape, states.astype("<f4").tobytes()),
        "device": ("BYTES", [len(devices)], names),
    }
    inputs = [
        {"name": name, "datatype": datatype, "shape": shape, "parameters": {"binary_data_size": len(content)}}
        for name, (datatype, shape, content) in tensors.items()
    ]
    head = msgspec.json.encode({"inputs": inputs, "parameters": {"binary_data_output": True}})
    body = b"".join([head, *(content for _, _, content in tensors.values())])
    return "/v2/models/rig/infer", body, {"Inference-Header-Content-Length": str(len(head))}


def fleet_calls(make_call, devices, seed, signals=SIGNALS, size=1000):
    """One decision for each device."""
    names, table = [f"d{number}" for number in range(devices)], states(devices, seed, signals)
    return [make_call(names[start : start + size], table[start : start + size]) for start in range(0, devices, size)]


def send(server, call):
    path, body, headers = call
    return server.http.post(path, content=body, headers=headers).raise_for_status()


class Load(NamedTuple):
    per_second: float
    median_ms: float
    p99_ms: float
    requests: int


def drive(url, connections, seconds, key="none", body=plain_body):
    """Closed-loop load over thousands of devices, with states that the monitor has not seen."""
    with tempfile.NamedTemporaryFile("w") as bodies:
        bodies.writelines(json.dumps(body(state)) + "\n" for state in states(4999, seed=2).round(4).tolist())
        bodies.flush()
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=10s", "-s", SCRIPT, url]
        output = subprocess.check_output([*command, "--", bodies.name, key, str(DEVICES)], text=True)
    report = json.loads(output.splitlines()[-1])
    assert not report.pop("errors"), output
    return Load(**report)
