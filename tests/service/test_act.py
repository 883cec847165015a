import json
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.plants import OVEN, oven

STATE = {"temperature": 40, "target": 50}  # oven-v1 proposes 70


def post_text(server, text, path="/act", **headers):
    return server.http.post(path, content=text, headers=headers)


def logged(server, device):
    return server.get("/decisions", device=device, order="oldest")["decisions"]


def test_an_answer(server, device):
    answer = server.act(device, STATE, applied={"power": 30}, request_id=8812)
    assert answer == {
        "id": answer["id"],
        "action": {"power": 50.0},
        "source": "policy",
        "version": "oven-v1",
        "reasons": ["rate_limit:power"],
        "anomaly": None,
        "valid_for_s": 30,
    }
    (record,) = logged(server, device)
    assert (record["id"], record["proposed"], record["action"]) == (answer["id"], {"power": 70}, {"power": 50})
    assert record["request"] == {"device": device, "state": STATE, "applied": {"power": 30}, "request_id": 8812}


@pytest.mark.parametrize(
    "state",
    [
        [40, 50],
        ["40", "50.0"],
        {"target": 50, "temperature": "40"},
        {"temperature": {"value": 40, "good": True}, "target": 50},
    ],
)
def test_spellings_of_a_state(server, device, state):
    assert server.act(device, state)["action"] == {"power": 70}


@pytest.mark.parametrize("applied", [{"power": "30"}, [30], 30])
def test_spellings_of_applied(server, device, applied):
    assert server.act(device, STATE, applied=applied)["action"] == {"power": 50}


@pytest.mark.parametrize("label", ["text/json", "text/plain", "application/x-www-form-urlencoded", ""])
def test_a_body_is_json_whatever_its_label(server, device, label):
    body = "\ufeff" + json.dumps({"device": device, "state": STATE})
    assert post_text(server, body, **{"content-type": label}).json()["source"] == "policy"
    mode = server.http.put("/plants/oven/mode", content='{"mode": "auto"}', headers={"content-type": label})
    assert mode.status_code == 200


@pytest.mark.parametrize(
    ("dead", "reason"),
    [
        *((text, "invalid") for text in ("NaN", '"NaN"', '""', "1e999", "-Infinity", "[40]", '"\\u0000"', "9" * 400)),
        ("null", "missing"),
        ("1e39", "out_of_range"),
        ('{"value": 40, "good": false}', "invalid"),
        ('{"value": 40, "time": 969}', "stale"),
    ],
    ids=lambda text: text[:30],
)
def test_a_dead_sensor_changes_who_decides_and_not_the_status(server, device, dead, reason):
    body = f'{{"device": "{device}", "time": 1000, "state": {{"temperature": {dead}, "target": 50}}}}'
    answer = post_text(server, body).json()
    assert (answer["source"], answer["action"], answer["version"]) == ("safe", {"power": 0}, "oven-v1")
    assert answer["reasons"][0] == f"{reason}:temperature"
    assert logged(server, device)[0]["id"] == answer["id"]


def test_what_is_unknown_or_garbled_is_flagged(server, device):
    answer = server.act(device, {**STATE, "humidity": 3}, applied={"power": "open", "fan": 1}, reward="n/a")
    assert answer["source"] == "policy"
    flags = {"ignored:humidity", "invalid:applied.power", "ignored:applied.fan", "invalid:reward", "no_history"}
    assert set(answer["reasons"]) == flags
    assert {"missing:target", "ignored:Target"} <= set(server.act(device, {"temperature": 40, "Target": 50})["reasons"])


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ("", 422, "Invalid JSON"),
        ("[]", 422, "object"),
        ('{"state": [40, 50]}', 422, "device: Field required"),
        ('{"device": "d", "state": 40}', 422, "state: expected an object or a list"),
        ('{"device": "d", "state": [40]}', 422, "state: expected 2 values (temperature, target), got 1"),
        ('{"device": "d\\u0000", "state": [40, 50]}', 422, "device: must not hold control characters"),
        ('{"device": "\\ud800", "state": [40, 50]}', 422, "Invalid JSON"),
        ('{"device": "d", "state": [40, 50], "dryrun": true}', 422, "dryrun: unknown field"),
        ('{"device": "d", "state": [40, 50], "time": "noon"}', 422, "time: expected a time"),
        ('{"device": "d", "state": [40, 50], "plant": "kiln"}', 404, "there is no plant `kiln`; there are: oven"),
        ('{"device": "d", "state": ' + "[" * 5000, 422, "recursion limit"),
        (" " * 600_000, 413, "larger than"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_malformed_request_is_refused_with_the_cause(server, body, status, cause):
    response = post_text(server, body)
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert cause in response.json()["detail"]


anything = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.fixed_dictionaries(
            {}, optional=dict.fromkeys(["temperature", "target", "power", "value", "time", "\0"], inner)
        )
    ),
    max_leaves=6,
)


@settings(max_examples=150)
@given(st.fixed_dictionaries({}, optional=dict.fromkeys(["temperature", "target", "x"], anything)), anything, anything)
def test_whatever_the_readings_there_is_an_action(server, state, applied, reward):
    body = {"device": "fuzzed", "state": state, "applied": applied, "baseline": applied, "reward": reward}
    assert 0 <= post_text(server, json.dumps(body)).json()["action"]["power"] <= 100


def test_the_rate_limit_goes_by_the_time_elapsed_and_a_clock_that_steps_back_costs_one_move(server, device):
    server.act(device, STATE, applied=0, time=1000)
    actions = [server.act(device, STATE, time=time)["action"]["power"] for time in (1005, 1005, 500, 510)]
    assert actions == [30, 30, 30, 50]


def test_the_plant_files_reward_gives_way_to_a_callers_whenever_that_comes(serve, tmp_path):
    server = serve(oven(tmp_path / "oven", OVEN + "reward: {tracking: {temperature: {target: target}}}\n"))
    ids = [server.act("d", [40, 50])["id"]]
    for is_shipped in (False, True):
        server.post("/outcomes", [{"id": ids[-1], "reward": len(ids)}])
        if is_shipped:
            server.drain()
        ids.append(server.act("d", [40, 50])["id"])
    ids += [server.act("d", [40, 50], **fields)["id"] for fields in ({"reward": 3}, {}, {})]
    server.post("/outcomes", [{"id": ids[3], "reward": 4}])
    *sent, worked_out, last = (each["reward"] for each in server.get("/decisions", order="oldest")["decisions"])
    assert (sent, worked_out < 0, last) == ([1, 2, 3, 4], True, None)


def test_without_the_option_the_callers_clock_counts_for_nothing(serve, plant):
    server = serve(plant)
    server.promote("oven-v1")
    server.act("d", STATE, applied=0, time=1000)
    assert 20 < server.act("d", STATE, time=2000)["action"]["power"] < 39


def test_a_retry_gets_the_same_answer_and_moves_nothing_even_while_the_first_is_in_flight(server, device):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: server.act(device, STATE, applied=0, request_id="1"), range(16)))
    assert answers == [answers[0]] * 16
    assert len(logged(server, device)) == 1


def test_a_repeat_is_no_retry_once_the_body_the_mode_or_the_latest_request_differs(server, device):
    def ask(request_id, state=STATE):
        return server.act(device, state, request_id=request_id)["id"]

    ids = [ask("1"), ask("1", [41, 50]), ask("2"), ask("1"), ask(None), ask(None), ask("3")]
    server.set_mode("oven", "stop", device=device)
    stopped = server.act(device, STATE, request_id="3")
    assert len({*ids, stopped["id"]}) == 8
    assert stopped["action"] == {"power": 0}


def test_a_dry_run_previews_and_leaves_no_trace(server, device):
    server.act(device, STATE, applied=0, time=0)
    preview = server.act(device, STATE, time=10, dry_run=True, reward=5)
    assert (preview["id"], preview["action"]) == (None, {"power": 40})
    assert server.act(device, STATE, time=10)["action"] == {"power": 40}
    assert [record["reward"] for record in logged(server, device)] == [None, None]


def test_a_batch_answers_in_order_with_errors_in_place_and_one_device_in_turn(server, device):
    steps = [{"device": device, "state": STATE, "time": 10 * step} for step in range(3)]
    requests = [
        steps[0] | {"applied": 0},
        {"device": device},
        steps[1],
        {"device": f"{device}b", "state": [50, 50]},
        7,
        steps[2],
    ]
    answers = server.post("/act/batch", {"requests": requests})["decisions"]
    assert [answer.get("action", {}).get("power") for answer in answers] == [20, None, 40, 40, None, 60]
    assert answers[1]["error"] == {"title": "Unprocessable Entity", "status": 422, "detail": "state: Field required"}
    assert [record["id"] for record in logged(server, device)] == [answers[index]["id"] for index in (0, 2, 5)]


def test_a_batch_may_hold_ten_thousand_requests_and_no_more(server):
    requests = [{"device": f"many-{number}", "state": [40, 50]} for number in range(10_001)]
    assert server.http.post("/act/batch", json={"requests": requests}).status_code == 413
    assert (
        len({answer["id"] for answer in server.post("/act/batch", {"requests": requests[1:]})["decisions"]}) == 10_000
    )
    assert server.post("/act/batch", {"requests": []}) == {"decisions": []}


def test_a_reward_goes_to_the_previous_decision_and_a_later_one_replaces_it(server, device):
    first = server.act(device, STATE, reward=9)
    assert "ignored:reward" in first["reasons"]
    second = server.act(device, STATE, reward=-0.4, applied=0)
    assert [(r["reward"], r["not_applied"]) for r in logged(server, device)] == [(-0.4, True), (None, False)]
    server.post(
        "/outcomes",
        [{"id": first["id"], "reward": 1}, {"id": second["id"], "reward": 2}, {"id": second["id"], "reward": 3}],
    )
    assert [(r["reward"], r["not_applied"]) for r in logged(server, device)] == [(1, True), (3, False)]
    assert server.http.post("/outcomes", json=[{"id": "nonsense", "reward": 1}]).status_code == 422


def test_a_retry_that_is_decided_afresh_stores_its_reward_once(server, device):
    server.act(device, [40, 50], time=0)
    retried = {"time": 10, "request_id": "2", "reward": -7}
    first = server.act(device, [40, 50], **retried)
    server.set_mode("oven", "fallback", device=device)
    assert server.act(device, [40, 50], **retried)["id"] != first["id"]
    server.act(device, [40, 50], time=20, reward=1)
    logged = server.get("/decisions", device=device, order="oldest")["decisions"]
    assert [each["reward"] for each in logged] == [-7, None, 1, None]


def test_a_plants_stop_outranks_a_devices_own_mode(server, device):
    server.set_mode("oven", "manual", device=device, action={"power": 15})
    assert [server.act(name, STATE)["source"] for name in (device, f"{device}b")] == ["manual", "policy"]
    server.set_mode("oven", "stop", reason="smoke")
    assert server.act(device, STATE)["action"] == {"power": 0}
    server.set_mode("oven", "auto")
    assert server.act(device, STATE, applied=15)["action"] == {"power": 15}
    server.set_mode("oven", "auto", device=device)
    assert server.act(device, STATE)["source"] == "policy"
    stop = server.get("/plants/oven")["history"][2]
    assert (stop["action"], stop["who"], stop["why"]) == ("stop", "environment", "smoke")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"mode": "off"}, "mode: Input should be"),
        ({"mode": "manual", "action": {"power": 500}}, "power: 500 is outside the bounds 0..100"),
        ({"mode": "manual", "action": {"fan": 1}}, "there is no action `fan`"),
        ({"mode": "auto", "action": {"power": 1}}, "goes with the mode `manual`"),
    ],
)
def test_a_mode_that_makes_no_sense_is_refused(server, body, cause):
    assert cause in server.http.put("/plants/oven/mode", json=body).json()["detail"]


def test_metrics_count_decisions_and_hold_no_text_of_a_callers(server, device):
    sample = 'bumpless_decisions_total{plant="oven",source="policy",version="oven-v1"}'
    before = server.metric(sample) or 0
    server.act(device, {**STATE, "secret": 1})
    assert server.metric(sample) == before + 1
    assert server.metric('bumpless_reasons_total{plant="oven",reason="ignored"}') >= 1
    assert not any(text in server.http.get("/metrics").text for text in ("secret", device))


def test_the_log_is_filtered_and_paged(server, device):
    ids = [server.act(device, state)["id"] for state in [STATE, STATE, [None, 50], STATE, STATE]]
    pages, cursor = [], {}
    while cursor is not None:
        page = server.get("/decisions", device=device, limit=2, **cursor)
        pages.append([record["id"] for record in page["decisions"]])
        cursor = page["next"] and {"cursor": page["next"]}
    assert pages == [ids[:2:-1], ids[2:0:-1], ids[:1]]

    def found(**filters):
        return [
            record["id"] for record in server.get("/decisions", device=device, order="oldest", **filters)["decisions"]
        ]

    third = server.get(f"/decisions/{ids[2]}")
    assert found(source="safe", version="oven-v1", plant="oven") == [ids[2]]
    assert found(until=third["time"]) + found(since=third["time"]) == ids
    assert ids[2] in found(since=third["time"])
    assert found(version="' OR 1=1 --") == []
    assert third["steps"] == {
        "state": {"temperature": None, "target": 50},
        "start": {"power": 70},
        "wanted": {"power": None},
    }
    assert server.http.get(f"/decisions/{'0' * 32}").status_code == 404
    assert "devise: unknown field" in server.http.get("/decisions?devise=x").json()["detail"]


def test_all_that_was_decided_here_replays(server, device):
    server.act(device, STATE)
    report = server.get("/log/replay")
    assert (report["different"], report["failed"]) == (0, 0)
    assert report["replayed"] == server.get("/log/verify")["decisions"] > 0


def raw_exchange(server, *parts):
    """The bodies that come back on one connection, until the server closes it."""
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        for part in parts:
            connection.sendall(part.encode())
            time.sleep(0.02)
        received = b"".join(iter(lambda: connection.recv(1 << 16), b"")).decode()
    return [json.loads(body) for body in re.findall(r"\r\n\r\n(\{.*?\})(?=HTTP/|$)", received)]


def raw_request(server, body, *headers, version="1.1"):
    length = [] if "Transfer-Encoding: chunked" in headers else [f"Content-Length: {len(body)}"]
    lines = [f"POST /act HTTP/{version}", "Host: test", f"authorization: bearer {server.key}", *length, *headers]
    return "\r\n".join([*lines, "", body])


def test_pipelined_requests_are_answered_in_order_errors_included(server, device):
    bodies = [
        json.dumps({"device": f"{device}-{applied}", "state": STATE, "applied": applied}) for applied in (0, 10, 20)
    ]
    requests = [raw_request(server, body) for body in (bodies[0], "{", bodies[1])]
    answers = raw_exchange(server, "".join(requests) + raw_request(server, bodies[2], "Connection: close"))
    assert [answer.get("action") or answer["status"] for answer in answers] == [
        {"power": 20},
        422,
        {"power": 30},
        {"power": 40},
    ]


def test_every_way_of_sending_a_request_gives_the_same_answer(server, device):
    body = json.dumps({"device": device, "state": STATE, "request_id": "1"})
    plain, last = raw_request(server, body), raw_request(server, body, "Connection: close")
    chunked = raw_request(
        server, f"5\r\n{body[:5]}\r\n{len(body) - 5:x}\r\n{body[5:]}\r\n0\r\n\r\n", "Transfer-Encoding: chunked"
    )
    expecting = raw_request(server, body, "Expect: 100-continue")
    answers = raw_exchange(
        server, plain[:30], plain[30:-9], plain[-9:], chunked, expecting.removesuffix(body), body, last
    )
    answers += raw_exchange(server, raw_request(server, body, version="1.0"))
    assert answers == [answers[0]] * 5
    assert answers[0]["action"] == {"power": 70}
