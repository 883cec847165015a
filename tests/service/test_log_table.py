"""The decision table: partitions, filters and retention, on logs that span months."""

import itertools
import math
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from datetime import UTC

import pytest
from filelock import FileLock, Timeout

from bumpless.app.database import bulk, schema
from bumpless.app.database.connection import engine_for, transaction, writing
from bumpless.app.database.migration import migrate
from bumpless.app.decisions import queries, retention, search
from bumpless.app.decisions.filters import Filter
from bumpless.app.decisions.ids import id_prefix
from bumpless.app.decisions.record import Outcome, Record
from bumpless.app.decisions.retention import expire
from bumpless.app.decisions.shipper import store_outcomes
from bumpless.app.decisions.table import append_decisions, plain_id
from bumpless.app.decisions.verify import verify
from bumpless.errors import UnavailableError
from tests.support.postgres import query

DAY = 86_400
NOW = time.time()
TODAY = NOW // DAY * DAY
BLANK = dict.fromkeys(Record.__struct_fields__) | {"reasons": [], "action": {}, "proposed": [math.nan], "anomaly": 0.0}
BLANK |= {"plant_hash": "", "request": b"", "mode": "auto", "clock": 0.0, "elapsed_s": 1.0, "memory_before": b""}
LABELS = {
    "plant": ["oven", "kiln"],
    "device": ["a", "b", "c"],
    "version": [None, "v1", "v2"],
    "source": ["policy", "fallback", "manual"],
}


@contextmanager
def migrated(url):
    migrate(url)
    yield url
    engine_for(url).dispose()


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path, postgres):
    with migrated(postgres.new_database() if request.param == "postgres" else f"sqlite:///{tmp_path}/log.db") as url:
        yield url


@pytest.fixture
def partitioned(postgres):
    with migrated(postgres.new_database()) as url:
        yield url


def ship(url, writer, times, rng=random, lead_s=0):
    """Stores a new writer's decisions, with outcomes, and returns them. Their ids are `lead_s` ahead of their times."""
    made = [
        {"id": f"{id_prefix(at + lead_s)}{writer:08x}{seq:012x}", "seq": seq, "time": at}
        | {name: rng.choices(values, [20, 4, 1][: len(values)])[0] for name, values in LABELS.items()}
        for seq, at in enumerate(times, 1)
    ]
    progress = {"writer": f"{writer:08x}", "position": 0, "last_seq": len(made), "expired_seq": 0}
    with writing(url) as connection:
        bulk.insert_new(connection, schema.writers, [progress])
        for part in (made[::2], made[1::2]):
            append_decisions(
                connection, f"{writer:08x}", [Record(**BLANK | each) for each in part], {}, of_replica=False
            )
        store_outcomes(connection, [Outcome(each["id"], 1.0) for each in made], of_replica=False)
    return made


def scanned(url, wanted=None, **options):
    return [plain_id(row) for rows in queries.scan(url, wanted or Filter(), **options) for row in rows]


def days_ago(*days):
    return [TODAY - each * DAY for each in days]


def partitions_of(url):
    """The first day of each, in days ago, and its length."""
    (tables,) = query(url, "SELECT count(*) FROM pg_inherits WHERE inhparent = 'decisions'::regclass")[0]
    listed = query(url, "SELECT %s - first_day, end_day - first_day FROM partitions ORDER BY 1 DESC", TODAY // DAY)
    assert len(listed) == tables
    return listed


def expire_all(url, days, own_writer="none"):
    while expire(url, days, own_writer):
        pass


def test_every_filter_finds_what_a_plain_search_does(url, monkeypatch):
    """Three writers share milliseconds, and their clocks step back."""
    rng = random.Random(0)
    times = [TODAY - rng.choice([0.001, 1, DAY / 2, 3 * DAY]) * rng.randrange(12) for _ in range(60)]
    log = [each for writer in range(3) for each in ship(url, writer, rng.choices(times, k=100), rng)]
    monkeypatch.setattr(queries, "SCAN_ROWS", 23)
    monkeypatch.setattr(search, "FIRST_SPANS", 1)
    sizes = []
    for _ in range(80):
        labels = {name: rng.choice([None, *values]) for name, values in LABELS.items() if rng.random() < 0.6}
        since, until = sorted(rng.choices(times, k=2))
        wanted = Filter(**labels, since=rng.choice([None, since]), until=rng.choice([None, until]))
        newest_first, most = rng.random() < 0.5, rng.choice([1, 5, 1000])
        matches = [
            each["id"]
            for each in log
            if all(value in (None, each[name]) for name, value in labels.items())
            and id_prefix(wanted.since or 0) <= each["id"][:12] < id_prefix(wanted.until or 2 * TODAY)
        ]
        expected = sorted(matches, reverse=newest_first)[:most]
        assert scanned(url, wanted, newest_first=newest_first, most=most) == expected, wanted
        sizes.append(len(expected))
    assert min(sizes) == 0
    assert max(sizes) > 100


def test_partitions_grow_with_the_age_of_the_log_and_never_overlap(partitioned):
    for writer, days in enumerate([2000, 1999, 1950, 1949, 1951, 1947, 100, 69, 68, 3000]):
        ship(partitioned, writer, days_ago(days))
    assert partitions_of(partitioned) == [
        *[(3000, 1), (2000, 1), (1999, 1), (1951, 1), (1950, 3), (1947, 3)],
        *[(100, 32), (68, 32)],
    ]


def test_replicas_that_reach_new_days_together_take_turns(partitioned):
    with ThreadPoolExecutor(4) as replicas:
        logs = list(replicas.map(lambda writer: ship(partitioned, writer, days_ago(3, 2, 1, 0)), range(4)))
    assert scanned(partitioned) == sorted(each["id"] for each in itertools.chain(*logs))


def test_retention_drops_whole_partitions_and_leaves_no_gap(partitioned):
    ship(partitioned, 0, days_ago(9, 9, 8))
    kept = ship(partitioned, 1, [*days_ago(8, 6, 5, 5), NOW])[2:]
    expire_all(partitioned, 5)
    assert scanned(partitioned) == [each["id"] for each in kept]
    assert partitions_of(partitioned) == [(5, 1), (0, 1)]
    assert query(partitioned, "SELECT count(*) FROM outcomes") == [(3,)]
    assert verify(partitioned) == {"ok": True, "decisions": 3, "writers": 2, "expired": 5, "gaps": []}


def test_retention_deletes_rows_where_a_partition_is_too_long_to_wait_for(url):
    log = ship(url, 0, days_ago(900)) + ship(url, 1, days_ago(20)) + ship(url, 2, [*days_ago(15, 6, 4), NOW])
    expire_all(url, 5)
    assert scanned(url) == [each["id"] for each in log[-2:]]
    assert verify(url)["ok"]


def test_a_long_reader_holds_up_retention_but_not_the_next_partition(partitioned):
    _, kept = ship(partitioned, 0, [*days_ago(9), NOW])
    with transaction(partitioned) as reader:
        reader.exec_driver_sql("SELECT count(*) FROM decisions")
        with pytest.raises(UnavailableError, match="lock timeout"):
            expire(partitioned, 5, "none")
        (later,) = ship(partitioned, 1, days_ago(-1))
    expire_all(partitioned, 5)
    assert scanned(partitioned) == [kept["id"], later["id"]]


@pytest.mark.parametrize(
    ("of_replica", "reports", "kept"),
    [
        (False, [(1.0, True, 20), (2.0, None, 10), (None, None, 30)], 2.0),  # the clock stepped back
        (True, [(1.0, True, 10), (2.0, None, 20), (None, None, 30)], 2.0),
        (True, [(None, None, 10), (2.0, None, 30), (1.0, True, 20)], 2.0),  # one replica shipped late
        (True, [(1.0, True, 1 << 62), (2.0, None, 10)], 2.0),  # the year was wrong
    ],
)
def test_the_later_report_of_a_reward_stands_and_the_judge_sees_each_change(url, of_replica, reports, kept):
    arrivals = []
    for report in reports:
        with writing(url) as connection:
            store_outcomes(connection, [Outcome("0" * 32, *report)], of_replica=of_replica)
            stored = connection.execute(schema.outcomes.select()).one()
        arrivals.append(stored.arrival)
    assert (stored.reward, stored.not_applied) == (kept, True)
    assert arrivals == sorted(set(arrivals))


def test_times_filter_rightly_while_ids_run_ahead_of_a_clock_that_stepped_back(url):
    early, late = ship(url, 0, [TODAY - 100, TODAY - 50], lead_s=3600)
    assert scanned(url, Filter(until=TODAY - 70)) == [early["id"]]
    assert scanned(url, Filter(since=TODAY - 70)) == [late["id"]]
    assert scanned(url, Filter(since=TODAY - 10)) == []


def test_a_decision_at_the_very_end_of_a_millisecond_is_found_by_its_own_stored_time(url):
    (made,) = ship(url, 1, [TODAY + 0.0009997])
    ((row,),) = queries.scan(url, Filter())
    assert id_prefix(row.time.replace(tzinfo=UTC).timestamp()) == made["id"][:12]
    assert (scanned(url, Filter(since=row.time)), scanned(url, Filter(until=row.time))) == ([made["id"]], [])


def test_verify_finds_each_number_that_is_missing_or_doubled_in_a_long_log(url):
    rng, ids, stored = random.Random(0), itertools.count(), {writer: list(range(1, 2001)) for writer in "abc"}
    stored["b"][700], stored["b"][1279] = 700, 1281  # as many rows as there should be
    stored["c"] = [*range(3, 1200), *range(1190, 1500), 1192, *rng.sample(range(1600, 1990), 380)]
    shipments = [(writer, own[at : at + 1100]) for at in (0, 1100) for writer, own in stored.items()]
    with writing(url) as connection:
        for writer, numbers in shipments:
            labels = {name: values[0] for name, values in LABELS.items()} | {"time": NOW}
            made = [Record(**BLANK | labels | {"id": f"{id_prefix(NOW)}{next(ids):020x}", "seq": n}) for n in numbers]
            append_decisions(connection, writer, made, {}, of_replica=False)
            progress = {"writer": writer, "position": 0, "last_seq": 2000, "expired_seq": 0}
            bulk.insert_new(connection, schema.writers, [progress])

    report, found = verify(url), {writer: Counter(range(1, 2001)) for writer in stored}
    for gap in report["gaps"]:
        for seq in range(gap["first_seq"], gap["last_seq"] + 1):
            found[gap["writer"]][seq] += {"doubled": 1, "missing": -1}[gap["kind"]]
    assert found == {writer: Counter(own) for writer, own in stored.items()}
    assert report["decisions"] == sum(map(len, stored.values()))


def test_a_wrong_year_expires_nothing_early_however_often_the_service_starts(url, monkeypatch):
    old, recent, _ = ship(url, 0, [NOW - 9 * DAY, NOW - 4 * DAY, NOW])
    for writer in (1, 2):
        monkeypatch.setattr(time, "time", lambda: NOW + 365 * DAY)
        retention._clocks.clear()
        ship(url, writer, [time.time()])
        expire_all(url, 5, f"{writer:08x}")
        assert scanned(url)[0] == recent["id"]
    assert old["id"] not in scanned(url)


def test_decisions_made_under_a_year_long_past_are_kept_for_a_retention_like_any_others(url, monkeypatch):
    ship(url, 0, [NOW - 4 * DAY, NOW])
    expire_all(url, 5)
    started = time.monotonic()

    def left_after(days, wrong_by=0):
        monkeypatch.setattr(time, "time", lambda: NOW + (days + wrong_by) * DAY)
        monkeypatch.setattr(time, "monotonic", lambda: started + days * DAY)
        expire_all(url, 5)
        return len(scanned(url))

    ship(url, 1, [NOW - 365 * DAY])
    assert [left_after(0, wrong_by=-365), left_after(0.1), left_after(3), left_after(7)] == [3, 3, 2, 0]
    assert verify(url)["ok"]


def test_after_a_long_time_switched_off_retention_catches_up_within_its_own_length(url, monkeypatch):
    ship(url, 0, [NOW - 33 * DAY, NOW - 30 * DAY])
    counts, started = [], time.monotonic()
    for days in (0, 3.5, 6.5):
        monkeypatch.setattr(time, "time", lambda days=days: NOW + days * DAY)
        monkeypatch.setattr(time, "monotonic", lambda days=days: started + days * DAY)
        expire_all(url, 5)
        counts.append(len(scanned(url)))
    assert counts == [2, 1, 0]


def test_only_a_writer_can_change_a_sqlite_database_and_only_one_at_a_time(tmp_path):
    """A checkpoint that meets another connection's commit can corrupt the file."""
    with migrated(f"sqlite:///{tmp_path}/log.db") as url, ThreadPoolExecutor(1) as other_thread:
        with pytest.raises(UnavailableError, match="readonly"), transaction(url) as connection:
            connection.execute(schema.gaps.delete())
        with writing(url):
            waiting = other_thread.submit(ship, url, 0, [NOW])
            assert not wait([waiting], 0.3).done
        assert waiting.result()
        with pytest.raises(Timeout):
            FileLock(tmp_path / "log.db.lock").acquire(blocking=False)
