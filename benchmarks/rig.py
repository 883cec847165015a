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
CORRECTION = 0.2
VERSION, CANDIDATE = "rig-v1", "rig-v2"
SCRIPT = Path(__file__).with_name("load.lua")


def plant_text(signals=SIGNALS, *, advised=False):
    """`advised` is the plant for a correction, with each kind of rule that a decision may have to follow."""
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
    if advised:
        plant["fallback"]["a3"] = pid  # nothing can be added to `hold`
        plant["state"]["s0"] |= {"frozen": {"action": "a0", "moved": 0.5, "for_s": 60}}
        plant["state"]["s1"] |= {"role": "target"}
        plant["action"]["a1"] |= {"max_correction": 0.2, "deadband": 0.01, "idle": 0}
        for action in plant["action"].values():
            action["tolerance"] = 2  # wrk cannot send each action back as `applied`, as a sound actuator would
        plant["active_when"] = {"s2": {"above": -19}}
        plant["reward"] = {"tracking": {"s0": {"target": "s1"}}, "moves": {"a0": 0.1}}
        plant["alarms"] = [{"name": "astray", "error": {"s0": 10}, "for_s": 60, "then": "fallback"}]
    return json.dumps(plant, indent=1)


def states(count, seed, signals=SIGNALS):
    """Correlated readings, the same process for any seed."""
    mixing = np.random.default_rng(0).normal(size=(len(signals), len(signals))) / len(signals) ** 0.5
    return np.random.default_rng(seed).normal(size=(count, len(signals))) @ mixing


def actor(signals=SIGNALS, *, corrects=False):
    rng, sizes = np.random.default_rng(0), [len(signals), 256, 256, len(ACTIONS)]
    nodes, weights, last = [], {}, "state"
    for layer, activation in enumerate(["Relu", "Relu", "Tanh"]):
        weights[f"w{layer}"] = rng.normal(size=sizes[layer : layer + 2]) / sizes[layer] ** 0.5
        weights[f"b{layer}"] = rng.normal(size=sizes[layer + 1]) / 10
        output = "action" if activation == "Tanh" and not corrects else f"h{layer}"
        nodes += [
            helper.make_node("Gemm", [last, f"w{layer}", f"b{layer}"], [f"z{layer}"]),
            helper.make_node(activation, [f"z{layer}"], [output]),
        ]
        last = output
    inputs, actions = {"state": ["batch", sizes[0]]}, ["batch", sizes[-1]]
    if corrects:
        inputs["fallback"], weights["size"] = actions, np.full(len(ACTIONS), CORRECTION)
        nodes += [
            helper.make_node("Mul", [last, "size"], ["correction"]),
            helper.make_node("Add", ["fallback", "correction"], ["action"]),
        ]
    return onnx_model(nodes, inputs, {"action": actions}, **weights)


def with_response_check(monitor, normal, plant):
    """Fitted to a log in which each action moves one signal."""
    actions = np.random.default_rng(1).uniform(-1, 1, (len(normal), len(ACTIONS)))
    moved = normal.copy()
    moved[1:, -len(ACTIONS) :] += 8 * actions[:-1]
    log = [Operation(moved, actions, np.full(len(normal), np.nan))]
    monitor = monitor.with_response(Reference.fit(log, plant.signals, ACTIONS), log, plant)
    assert monitor.response.judged
    return monitor


def write_policies(folder, signals=SIGNALS, versions=(VERSION,), *, advised=False):
    """The plant's folder, with the bundles in it."""
    plant = load_plant(write_plant(folder, plant_text(signals, advised=advised)) / "plant.yaml")
    normal = states(min(20_000, 2_000_000 // len(signals)), 1, signals)
    monitor, reference = Monitor.fit([normal], signals), Reference.fit([Operation.of_states(normal)], signals, [])
    if advised:
        monitor = with_response_check(monitor, normal, plant)
    about = {"correction": dict.fromkeys(ACTIONS, CORRECTION)} if advised else {}
    for version in versions:
        write_bundle(folder / version, plant, actor(signals, corrects=advised), monitor, normal, about, reference)
    return folder


@contextmanager
def served(*options, advised=False, **settings):
    """A `Server` at its defaults, with the actor live."""
    with tempfile.TemporaryDirectory() as scratch:
        policies = write_policies(Path(scratch, "rig"), versions=(VERSION, CANDIDATE), advised=advised)
        server = Server(policies, Path(scratch, "data"), *options, **settings).start()
        try:
            server.promote(VERSION)
            yield server
        finally:
            server.stop()


def plain_body(state):
    return {"device": "DEVICE", "state": state}


def advised_body(state):
    named = dict(zip(SIGNALS, state, strict=True))
    return {"device": "DEVICE", "state": named, "applied": dict.fromkeys(ACTIONS, 0.1), "reward": -0.4}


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
