"""Times the console's queries and each filter of `GET /decisions`, over HTTP, on a long log in Postgres.

Half of the log is spread over a year, and half lies in its last day. Ten million rows take 5 GB and 4 minutes.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from bumpless.app.database.connection import engine_for, transaction
from bumpless.app.decisions.table import DAY_MS, kind_of, provide_partition
from tests.support.plants import oven
from tests.support.postgres import Postgres, query
from tests.support.server import Server

DAYS, DEVICES, VERSIONS = 365, 5000, 200
REPEATS = 5

# Row number `n` of the log. Each version is a canary on device d1 before it goes live. The newest is a real one.
LABELS = """
    SELECT n, %(start)s + ((n - %(first)s) * %(ms_apart)s::float8)::bigint AS ms,
        CASE WHEN n BETWEEN 11 AND 13 THEN 'kiln' ELSE 'oven' END AS plant,
        CASE WHEN n = 21 THEN 'once' WHEN mod(n, 10) = 0 THEN 'busy' ELSE 'd' || mod(n, %(devices)s) END AS device,
        CASE WHEN n BETWEEN 31 AND 33 THEN -1
            ELSE least(n * 2 * %(versions)s / %(rows)s + (mod(n, %(devices)s) = 1)::int, %(versions)s) END AS number,
        CASE WHEN mod(n, 99991) = 7 THEN 'manual' WHEN mod(n, 23) = 0 AND mod(n, 10) > 0 THEN 'fallback'
            ELSE 'policy' END AS source
    FROM generate_series(%(first)s::bigint, %(last)s) AS n
"""
FILL = f"""
    INSERT INTO decisions
    SELECT (lpad(to_hex(ms), 12, '0') || '00000000' || lpad(to_hex(n), 12, '0'))::uuid, '00000000', n,
        to_timestamp(ms / 1000::float8), labels.plant, plant_hash, labels.device, NULL, kinds.version, labels.source,
        reasons, anomaly, proposed, action, request, NULL, mode, NULL, clock, elapsed_s, memory,
        CASE WHEN mod(n / %(devices)s, 32) = 0 THEN checkpoint END, NULL, kinds.kind
    FROM ({LABELS} OFFSET 0) AS labels JOIN kinds USING (plant, number, source), model
"""
FILL_THE_REST = """
    INSERT INTO outcomes SELECT id, -1, NULL, seq FROM decisions;
    INSERT INTO spans
    SELECT first_day, kind, '00000000', plant, version, source, min(first_ms), max(last_ms), max(last_seq) FROM (
        SELECT ms / 86400000 AS day, kind, min(ms) AS first_ms, max(ms) AS last_ms, max(seq) AS last_seq
        FROM (SELECT (date_part('epoch', time) * 1000)::bigint AS ms, * FROM decisions) AS timed
        WHERE writer = '00000000' GROUP BY 1, 2
    ) AS days JOIN kinds USING (kind) JOIN partitions ON day >= first_day AND day < end_day GROUP BY 1, 2, 4, 5, 6
"""


def fill(url, rows, today):
    """With copies of the one real decision that is there."""
    names = {-1: "oven-rare", **{number: f"oven-{number}" for number in range(VERSIONS)}, VERSIONS: "oven-v1"}
    kinds = [
        (plant, number, source, version, kind_of(plant, version, source))
        for plant in ("oven", "kiln")
        for number, version in names.items()
        for source in ("policy", "fallback", "manual")
    ]
    with transaction(url) as connection:
        connection.exec_driver_sql("CREATE TABLE model AS SELECT * FROM decisions")
        connection.exec_driver_sql("CREATE TABLE kinds (plant text, number int, source text, version text, kind int8)")
        connection.exec_driver_sql("INSERT INTO kinds VALUES (%s, %s, %s, %s, %s)", kinds)
        connection.exec_driver_sql("ANALYZE model, kinds")
    first, share = 1, rows // 2 // (DAYS - 1)
    for day in range(today - DAYS, today):
        count = share if day < today - 1 else rows - first + 1
        values = {"start": day * DAY_MS, "ms_apart": (DAY_MS - 1) / count, "first": first, "last": first + count - 1}
        with transaction(url, timeout_s=3600) as connection:
            provide_partition(connection, day)
            connection.exec_driver_sql(FILL, values | {"rows": rows, "devices": DEVICES, "versions": VERSIONS})
        first += count
    query(url, FILL_THE_REST)
    engine_for(url).dispose()


def questions(server, today):
    spring, noon = (today - 250) * 86_400, today * 86_400 - 43_200
    middle = server.get("/decisions", until=noon, limit=1)["decisions"][0]["id"]
    pages = {
        "Plants": ["/plants"],
        "A plant, and its rollout": ["/plants/oven"],
        "Decisions": ["/decisions?plant=oven&limit=25"],
        "A device, 300 decisions": [f"/decisions?plant=oven&device={name}&limit=300" for name in ("d7", "busy")],
        "A device, its widest window": [f"/decisions?plant=oven&device={name}&limit=3000" for name in ("d7", "busy")],
        "One decision": [f"/decisions/{middle}"],
        "Audit of 1,000 visited states": ["/audit?visited=1000&rows=false"],
    }
    filters = {
        "None": [""],
        "`plant`: common, rare, unknown": ["plant=oven", "plant=kiln", "plant=none"],
        "`device`: busy, usual, seen once, unknown": ["device=busy", "device=d7", "device=once", "device=none"],
        "`version`: live, retired, rare, unknown": [f"version=oven-{name}" for name in ("v1", 3, "rare", "none")],
        "`source`: each": [f"source={name}" for name in ("policy", "fallback", "manual", "safe")],
        "`since`, `until`, `cursor`": [f"since={noon}", f"until={spring}", f"cursor={middle}&source=manual"],
        "Common values that never meet": [
            "device=busy&source=fallback",
            "device=busy&source=manual",
            "plant=kiln&version=oven-v1",
            f"version=oven-v1&until={spring}",
        ],
        "All at once": [f"plant=oven&device=d1&version=oven-v1&source=fallback&since={spring}&until={noon}"],
    }
    return pages | {
        f"Filter: {name}": [f"/decisions?order={order}&{each}" for each in asked for order in ("newest", "oldest")]
        for name, asked in filters.items()
    }


def milliseconds(server, path):
    started = time.perf_counter()
    server.http.get(path).raise_for_status()
    return (time.perf_counter() - started) * 1000


def measure(server, asked):
    """For each line, the slowest of its questions: when first asked, and as the median of the repeats."""
    for name, paths in asked.items():
        times = [[milliseconds(server, path) for _ in range(1 + REPEATS)] for path in paths]
        yield name, (max(each[0] for each in times), max(statistics.median(each[1:]) for each in times))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows, today = parser.parse_args().rows, int(time.time() * 1000) // DAY_MS
    # Without autovacuum, the first round meets a planner that knows nothing of the table.
    with Postgres(autovacuum="off") as postgres, tempfile.TemporaryDirectory() as scratch:
        url = postgres.new_database()
        server = Server(oven(Path(scratch, "oven")), Path(scratch, "data"), database_url=url).start()
        try:
            server.promote("oven-v1")
            server.act("d7", {"temperature": 41.2, "target": 50})
            server.drain()
            fill(url, rows, today)
            asked = questions(server, today)
            unknown = dict(measure(server, asked))
            query(url, "SET default_statistics_target = 10; ANALYZE")
            analysed = dict(measure(server, asked))
        finally:
            server.stop()
    print(f"| {rows:,} decisions | First time, ms | Again, ms | After `ANALYZE`, ms |\n|---|--:|--:|--:|")
    for name in asked:
        print(f"| {name} | {unknown[name][0]:.0f} | {unknown[name][1]:.0f} | {analysed[name][1]:.0f} |")


if __name__ == "__main__":
    main()
