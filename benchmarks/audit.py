"""How long a million-state audit takes, what it does to `/act`, and how long proofs take.

    python -m benchmarks.audit

Prints a table.
"""

import http.client
import json
import statistics
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks import rig
from bumpless.audit.expectations import judge_expectations
from bumpless.bundle import load_bundle
from bumpless.plant import load_plant
from tests.support.waiting import repeating

POLICIES = Path(__file__).parents[1] / "policies"
REPEATS = 3
REQUESTS_PER_S, LOAD_S = 200, 8
MILLION_GRID = "axis=s0:-3:3:1000&axis=s1:-3:3:1000"
MILLIONS = {
    "a grid of 1000 x 1000": MILLION_GRID,
    "a sample of all 17 signals": "sample=1000000",
    "the grid, against the fallback": f"{MILLION_GRID}&against=fallback",
}


def audit_seconds(server, query):
    started = time.perf_counter()
    assert server.http.get(f"/audit?{query}").json()["count"] == 1_000_000
    return time.perf_counter() - started


def act_latencies_ms(server):
    """Requests go out on a schedule, and one held up by the one before counts its wait, so no stall is hidden."""
    states = rig.states(REQUESTS_PER_S * LOAD_S, seed=2).round(4).tolist()
    bodies = [json.dumps({"device": f"d{row % rig.DEVICES}", "state": state}) for row, state in enumerate(states)]
    latencies, started = [], time.perf_counter()
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        for row, body in enumerate(bodies):
            due = started + row / REQUESTS_PER_S
            time.sleep(max(0, due - time.perf_counter()))
            connection.request("POST", "/act", body.encode(), {"Authorization": f"Bearer {server.key}"})
            assert "action" in json.load(connection.getresponse())
            latencies.append(1000 * (time.perf_counter() - due))
    return latencies


def serving_rows():
    with rig.served() as server:
        for name, query in MILLIONS.items():
            first, *later = (audit_seconds(server, query) for _ in range(1 + REPEATS))
            yield f"A million states: {name}", f"{statistics.median(later):.1f} s (the first time {first:.1f} s)"

        usual, during, audits = [], [], []
        for _ in range(REPEATS):
            usual += act_latencies_ms(server)
            with repeating(lambda: audit_seconds(server, MILLION_GRID)) as seconds:
                during += act_latencies_ms(server)
            audits += seconds
    usual_p99, during_p99 = np.percentile(usual, 99), np.percentile(during, 99)
    yield f"`/act` p99 at {REQUESTS_PER_S} requests a second", f"{usual_p99:.2f} ms"
    yield "The same, with million-state audits back to back", f"{during_p99:.2f} ms ({during_p99 / usual_p99:.2f}x)"
    yield "Each of those audits", f"{statistics.median(audits):.1f} s"


def judging_rows():
    for name in ("heater", "setpoint"):
        plant, bundle = load_plant(POLICIES / name / "plant.yaml"), load_bundle(POLICIES / name / f"{name}-v1")
        started = time.perf_counter()
        verdicts = ", ".join(finding.verdict for finding in judge_expectations(plant, bundle))
        yield f"The expectations of `{bundle.version}` ({verdicts})", f"{time.perf_counter() - started:.2f} s"


if __name__ == "__main__":
    print("| What | Measured |\n|---|---|")
    for rows in (serving_rows(), judging_rows()):
        for what, measured in rows:
            print(f"| {what} | {measured} |", flush=True)
