"""The Open Inference Protocol, through Triton's own client and by hand."""

import gzip
import json
from urllib.parse import urlsplit

import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from bumpless.app.inference import protocol
from bumpless.errors import BumplessError
from bumpless.plant import parse_plant
from tests.support.plants import OVEN, oven, write_plant

INFER = "/v2/models/oven/infer"
KILN = OVEN.replace("plant: oven", "plant: kiln").replace("action:", "  fuel: {values: [gas, oil]}\naction:", 1)


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    policies = tmp_path_factory.mktemp("policies")
    oven(policies / "oven"), write_plant(policies / "kiln", KILN)
    server = serve_for_module(policies, "--caller-clock")
    server.promote("oven-v1")
    return server


@pytest.fixture(scope="module")
def secret(server):
    return server.post("/keys", {"name": "triton", "role": "act"})["key"]


@pytest.fixture
def key(secret):
    """Made afresh, since the client leaves its own headers in it."""
    return {"Authorization": f"Bearer {secret}"}


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(urlsplit(server.url).netloc) as client:
        yield client


def tensors(binary=True, **arrays):
    arrays = {name: np.asarray(cells) for name, cells in arrays.items()}
    arrays = {name: array.astype(object) if array.dtype.kind == "U" else array for name, array in arrays.items()}
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array, binary)
        for name, array in arrays.items()
    ]


def texts(result, name):
    return [each.decode() if isinstance(each, bytes) else each for each in result.as_numpy(name)]


def by_hand(**changes):
    inputs = {
        "state": {"shape": [1, 2], "datatype": "FP32", "data": [[40, 50]]},
        "device": {"shape": [1], "datatype": "BYTES", "data": ["by-hand"]},
    }
    for name, change in changes.items():
        inputs[name] = None if change is None else inputs.get(name, inputs["state"]) | change
    return {"inputs": [{"name": name, **tensor} for name, tensor in inputs.items() if tensor]}


def test_health_and_metadata(client, key):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.get_server_metadata(headers=key)["extensions"] == ["binary_tensor_data"]
    ready = [
        client.is_model_ready(*name, headers=key) for name in (["oven"], ["oven", "oven-v1"], ["oven", "1"], ["x"])
    ]
    assert ready == [True, True, False, False]
    model = client.get_model_metadata("oven", headers=key)
    assert model["versions"] == ["oven-v1", "oven-v2"]
    assert model["inputs"][0] == {"name": "state", "datatype": "FP64", "shape": [-1, 2]}
    assert model["parameters"] == {"signals": ["temperature", "target"], "actions": ["power"]}


@pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])
def test_rows_pass_the_guards_of_act_and_are_logged(server, client, key, binary):
    state = np.array([[40, 50], [80, 70], [np.nan, 50], [20, 70], [1e9, 50]], np.float32)
    devices, applied = [f"é-{binary}-{row}" for row in range(5)], [[60.0], [60], [60], [10], [60]]
    outputs = None if binary else [triton.InferRequestedOutput(n, False) for n in ("action", "source", "reasons", "id")]
    inputs = tensors(binary, state=state, device=devices, applied=applied)
    result = client.infer("oven", inputs, outputs=outputs, headers=key, request_id="7")

    assert result.as_numpy("action").tolist() == [[70], [0], [0], [30], [0]]
    assert texts(result, "source") == ["policy", "policy", "safe", "policy", "safe"]
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("7", "oven-v1")
    for row, decision in enumerate(texts(result, "id")):
        twin = {"plant": "oven", "device": f"{devices[row]}'", "state": state[row].tolist(), "applied": applied[row]}
        expected = server.http.post("/act", content=json.dumps(twin)).json()
        assert json.loads(texts(result, "reasons")[row]) == expected["reasons"]
        logged = server.get(f"/decisions/{decision}")
        assert (logged["device"], logged["action"]) == (devices[row], expected["action"])
    assert server.get("/log/replay")["different"] == 0


def test_a_device_has_one_memory_whichever_way_it_asks(server, client, key):
    server.act("both", [50, 40], plant="oven", time=0)  # 10
    inputs = tensors(state=[[40, 50]] * 2, device=[["both"]] * 2, time=[10, 20], reward=[np.nan, -2.5])
    result = client.infer("oven", inputs, headers=key)
    assert result.as_numpy("action").tolist() == [[30], [50]]
    assert texts(result, "reasons") == ['["rate_limit:power"]'] * 2
    assert server.get(f"/decisions/{texts(result, 'id')[0]}")["reward"] == -2.5


@pytest.mark.parametrize("binary", [False, True])
def test_one_row_gets_the_same_reply_by_the_shortcut_and_by_the_route(server, binary):
    body = by_hand() | {"id": "mine", "parameters": {"dry_run": True, "binary_data_output": binary}}
    short, usual = (server.http.post(path, json=body) for path in (INFER, f"{INFER}?by=route"))
    assert (short.status_code, short.content) == (200, usual.content)
    assert "date" not in short.headers  # which shows that it took the shortcut
    assert dict(short.headers) == {name: value for name, value in usual.headers.items() if name != "date"}


def test_one_row_needs_a_key_for_its_plant(server):
    scoped = server.post("/keys", {"name": "kiln-only", "role": "act", "plant": "kiln"})["key"]
    viewer = server.post("/keys", {"name": "viewer", "role": "view"})["key"]
    for secret, status in (("wrong", 401), (scoped, 403), (viewer, 403)):
        refusal = server.http.post(INFER, json=by_hand(), headers={"Authorization": f"Bearer {secret}"})
        assert (refusal.status_code, list(refusal.json())) == (status, ["error"])


def test_a_retry_gets_the_same_answer_and_a_dry_run_leaves_no_trace(server, client, key):
    inputs = tensors(state=[[40, 50]] * 2, device=["retried", "not-retried"], request_id=["1", ""])
    first, second = (texts(client.infer("oven", inputs, headers=key), "id") for _ in range(2))
    assert (first[0] == second[0], first[1] == second[1]) == (True, False)
    preview = client.infer("oven", tensors(state=[40, 50], device=["dry"]), headers=key, parameters={"dry_run": True})
    assert (preview.as_numpy("action").tolist(), texts(preview, "id")) == ([[70]], [""])
    assert server.get("/decisions", device="dry")["decisions"] == []


def test_naming_a_version_does_not_get_round_the_rollout(client, key):
    result = client.infer("oven", tensors(state=[[50, 50]], device=["pinned"]), "oven-v2", headers=key)
    assert (result.as_numpy("action").tolist(), texts(result, "version")) == ([[40]], ["oven-v1"])
    assert result.get_response()["model_version"] == "oven-v1"
    with pytest.raises(InferenceServerException, match="`kiln` has no version `oven-v1`"):
        client.infer("kiln", tensors(state=[[50, 50, 0]], device=["pinned"]), "oven-v1", headers=key)


def test_a_state_with_named_values_goes_as_text_and_may_be_compressed(client, key):
    inputs = tensors(state=[["40", "50", "oil"], ["40", "50", "peat"]], device=["a", "b"])
    for algorithm in ("gzip", "deflate"):
        result = client.infer("kiln", inputs, headers=key, request_compression_algorithm=algorithm)
        assert ["invalid:fuel" in reasons for reasons in texts(result, "reasons")] == [False, True]
        assert texts(result, "version") == ["", ""]
        assert "model_version" not in result.get_response()


def test_the_client_shows_why_it_was_refused(client):
    with pytest.raises(InferenceServerException, match=r"\[401\] send a key"):
        client.infer("oven", tensors(state=[[50, 50]], device=["stranger"]))


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (by_hand(device=None), 400, "`device` is needed"),
        (by_hand(obs={}), 400, "there is no input `obs`"),
        (by_hand(state={"shape": [2, 1]}), 400, "need [1, 2]"),
        (by_hand(state={"data": [1, 2, 3]}), 400, "needs 2 values"),
        (by_hand(state={"data": [[1], [2]]}), 400, "each row"),
        (by_hand(state={"data": None}), 400, "neither `data`"),
        (by_hand(state={"datatype": "FLOAT"}), 400, "datatype"),
        (by_hand(state={"parameters": {"binary_data_size": 8}}), 400, "0 follow the JSON"),
        (by_hand(device={"data": [""]}), 400, "device"),
        (by_hand(device={"shape": [10_001]}), 413, "at most 10,000"),
        (by_hand() | {"outputs": [{"name": "value"}]}, 400, "there is no output `value`"),
    ],
)
def test_a_malformed_request_is_refused_with_the_cause_and_moves_nothing(server, body, status, message):
    response = server.http.post(INFER, json=body)
    assert (response.status_code, list(response.json())) == (status, ["error"])
    assert message in response.json()["error"]
    assert server.get("/decisions", device="by-hand")["decisions"] == []


@pytest.mark.parametrize(
    "content", [b" " * (protocol.MAX_BATCH_BYTES + 1), b"[]," * protocol.MAX_VALUES], ids=["bytes", "values"]
)
def test_a_small_body_that_unpacks_large_is_refused(server, content):
    response = server.http.post(INFER, content=gzip.compress(content, 1), headers={"Content-Encoding": "gzip"})
    assert response.status_code == 413


BODY, JSON_SIZE = triton.InferenceServerClient.generate_request_body(
    tensors(state=[[40.0, 50], [41, 50]], device=["a", "bc"], reward=[1, 2])
)
PLANT = parse_plant(OVEN)


@settings(max_examples=300)
@given(st.integers(0, len(BODY)), st.integers(0, 4), st.binary(max_size=4), st.sampled_from([JSON_SIZE, 0, -1, "²"]))
def test_a_damaged_body_is_refused_or_gives_whole_columns(start, cut, patch, length):
    body = BODY[:start] + patch + BODY[start + cut :]
    try:
        columns = protocol.to_columns(
            *protocol.read_request(body, {protocol.JSON_LENGTH.lower().encode(): str(length).encode()}), PLANT
        )
    except BumplessError:
        return
    assert {len(column) for column in columns.values()} == {2}
