"""One function for each parser of ours. Each sends one spoilt input, and returns the status that it got."""

import gzip
import json
import struct
from urllib.parse import quote_from_bytes

import numpy as np

from bumpless.bundle import archive
from bumpless.control.monitor import Monitor
from bumpless.errors import BumplessError
from bumpless.plant import parse_plant
from tests.support.bad_input import mutation
from tests.support.plants import EXPECT, OVEN, linear_model, oven, rehashed, write_version

PLANT = OVEN + EXPECT
REQUEST = {
    "plant": "oven",
    "device": "a",
    "state": {"temperature": {"value": 41.2, "time": "2027-01-01T00:00:00Z", "good": True}, "target": 50},
    "applied": {"power": 30},
    "baseline": {"power": 30},
    "reward": -0.4,
    "request_id": "1",
    "group": "g",
    "time": 1_798_761_600,
}
LISTED = {"device": "b", "state": [41.2, 50], "applied": [30], "time": "2027-01-01 00:00:05"}
AUDITS = [
    b"version=oven-v1&axis=temperature:20:80:7&fix=target:50&against=oven-v2&format=csv",
    b"axis=target:30:60&axis=temperature:::3&others=fixed&against=fallback&rows=false",
    b"visited=9&device=a&since=2020-01-01&until=2999-01-01T00:00:00Z",
]
LOG_QUERY = b"since=2020-01-01T00:00:00.5%2B01:00&until=4102444800000&limit=3&order=oldest&cursor=" + b"01" * 16


def write_policies(folder):
    plant = oven(folder / "oven", PLANT)
    monitor = Monitor.fit([np.random.default_rng(0).normal(45, 3, (300, 2))], ["temperature", "target"])
    write_version(plant, "oven-new", linear_model([-1, 1], 10), monitor, into=folder)
    return plant


def act(server, rng):
    return _send(server, "POST", "/act", mutation.of_json(rng.choice([REQUEST, LISTED]), rng))


def batch(server, rng):
    return _send(server, "POST", "/act/batch", mutation.of_json({"requests": [REQUEST, LISTED]}, rng))


def times(server, rng):
    moment = mutation.of_text(rng.choice([b"2027-01-01T00:00:00.5+01:00", b"1798761600", b"2027-W01-1"]), rng)
    text = moment.decode(errors="replace")
    state = [{"value": 40, "time": text}, 50]
    body = {"device": "c", "state": state} | rng.choice([{}, {"time": text}])
    return _send(server, "POST", "/act", json.dumps(body).encode())


def tensors(server, rng):
    binary = struct.pack("<4d", 41.2, 50, 60, 50) + b"\x01\0\0\0a\x02\0\0\0bc"
    inputs = [
        {"name": "state", "shape": [2, 2], "datatype": "FP64", "parameters": {"binary_data_size": 32}},
        {"name": "device", "shape": [2], "datatype": "BYTES", "parameters": {"binary_data_size": 11}},
        {"name": "applied", "shape": [2, 1], "datatype": "FP32", "data": [[30], [40]]},
        {"name": rng.choice(["time", "reward", "group", "request_id"]), "shape": [2], "datatype": "INT64"}
        | {"data": [1, 2]},
    ]
    message = {"id": "1", "inputs": inputs, "outputs": [{"name": "action", "parameters": {"binary_data": True}}]}
    part = rng.choice(["json", "json", "binary", "binary", "length", "gzip"])
    text = mutation.of_json(message, rng) if part == "json" else json.dumps(message).encode()
    body = text + (mutation.of_bytes(binary, rng) if part == "binary" else binary)
    length = rng.choice([b"0", b"-1", b"1e3", b"\xb2", b"9" * 5000]) if part == "length" else b"%d" % len(text)
    headers = {"Inference-Header-Content-Length": length}
    if part == "gzip":
        body, headers["Content-Encoding"] = mutation.of_bytes(gzip.compress(body, mtime=0), rng), "gzip"
    return _send(server, "POST", "/v2/models/oven/infer", body, headers)


def bundle(server, rng):
    files = archive.read_files(server.policies.parent / "oven-new")
    name = rng.choice(["zip", *files])
    if name == "zip":
        content = mutation.of_bytes(archive.zip_files(files)[-400:], rng)  # its table of contents
        content = archive.zip_files(files)[:-400] + content
    else:
        is_json = name.endswith(".json")
        spoilt = mutation.of_json(json.loads(files[name]), rng) if is_json else mutation.of_bytes(files[name], rng)
        content = archive.zip_files(rehashed(files, name, spoilt))
    return _send(server, "PUT", "/policies/oven-new", content)


def audit_query(server, rng):
    return _get(server, "/audit", mutation.of_text(rng.choice(AUDITS), rng))


def log_query(server, rng):
    return _get(server, "/decisions", mutation.of_text(LOG_QUERY, rng))


def plant_file(_, rng):
    try:
        parse_plant(mutation.of_text(PLANT.encode(), rng, mutation.ATOMS + mutation.YAML_ATOMS))
    except BumplessError as refusal:
        return refusal.status
    return 200


# With the share of the cases that each gets, since some cost far more.
PARSERS = {act: 1, batch: 0.5, times: 0.5, tensors: 1, log_query: 0.5, plant_file: 0.5, bundle: 0.5, audit_query: 0.2}


def _get(server, path, query):
    return _send(server, "GET", f"{path}?{quote_from_bytes(query, safe='&=%')}")


def _send(server, method, address, body=None, headers=None):
    response = server.http.request(method, address, content=body, headers=headers)
    assert not response.is_server_error, f"{method} {address} {body!r:.2000}: {response.text}\n{server.log[-3000:]}"
    return response.status_code
