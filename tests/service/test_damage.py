"""Each file of the data folder, damaged: it is repaired, and never read as something that was not written."""

import asyncio
import os
import random
import shutil
import sqlite3
import time
from contextlib import closing
from unittest import mock

import pytest

from bumpless.app.decisions import device_file, ids
from bumpless.app.decisions.record import Outcome, Record, SpoolBatch, encode
from bumpless.app.decisions.recorder import Recorder
from bumpless.app.decisions.spool import read_batches
from bumpless.app.journal.journal import Journal
from bumpless.app.problems import Problems
from bumpless.app.store import Store
from bumpless.bundle.archive import sha256
from bumpless.errors import BumplessError

BATCHES, ALL = 12, 1 << 30


def record(seq):
    fields = dict.fromkeys(Record.__struct_fields__) | {"id": f"{seq:032x}", "seq": seq, "device": f"d{seq % 3}"}
    fields |= dict.fromkeys(("time", "anomaly", "clock", "elapsed_s"), 1.0)
    fields |= dict.fromkeys(("plant", "plant_hash", "source", "mode"), "x")
    fields |= dict.fromkeys(("request", "memory_before", "memory_after", "learned_after"), bytes([seq]) * 900)
    return Record(**fields | {"reasons": [], "proposed": [], "action": {"u": float(seq)}, "since_checkpoint": 0})


def opened(spool, clock=None):
    return Recorder(spool, clock or ids.LogClock(), Problems(), of_replica=False)


def append(recorder, *batches):
    async def write():
        for records, outcomes in batches:
            if not await recorder.append(records, outcomes):
                await recorder.hold(records, outcomes)
                await recorder.recover()

    asyncio.run(write())


def copy_at_rest(source, target):
    """Whole in one file, so that damage to it is not hidden by the write-ahead log."""
    target.parent.mkdir()
    with closing(sqlite3.connect(source)) as file, closing(sqlite3.connect(target)) as copy:
        file.backup(copy)
    return target


def damages(content, count):
    """Cut short, overwritten, and with single bytes changed: half of those in the first page."""
    rng = random.Random(0)
    yield from (content[: len(content) // 2 + 100], rng.randbytes(len(content)))
    used = [place for place, byte in enumerate(content) if byte]
    for number in range(count):
        spoilt = bytearray(content)
        spoilt[rng.choice(used[: 200 if number % 2 else None])] ^= rng.randrange(1, 256)
        yield bytes(spoilt)


def each_damaged(path, count):
    for number, content in enumerate(damages(path.read_bytes(), count)):
        (folder := path.parent / str(number)).mkdir()
        (folder / path.name).write_bytes(content)
        yield folder / path.name


@pytest.fixture
def spool(tmp_path):
    append(opened(tmp_path / "spool.db"), *(([record(seq)], []) for seq in range(1, BATCHES + 1)))
    return copy_at_rest(tmp_path / "spool.db", tmp_path / "data/spool.db")


def seqs(spool, upto=BATCHES):
    return [batch and [each.seq for each in batch.records] for _, batch in read_batches(spool, 0, upto, ALL)]


def test_a_damaged_batch_is_set_aside_and_the_rest_goes_on(spool):
    spool.write_bytes(spool.read_bytes().replace(bytes([5]) * 900, bytes([5]) * 899 + b"!", 1))
    assert seqs(spool) == [None if seq == 5 else [seq] for seq in range(1, BATCHES + 1)]
    (aside,) = spool.parent.glob("spool.db.damaged-batch-5-*")
    assert b"!" in aside.read_bytes()
    assert device_file.load(spool.with_name("devices.db"), spool, 6).outdated == {("x", "d1"), ("x", "d2")}


def test_a_batch_of_version_1_has_no_checksum(spool):
    with closing(sqlite3.connect(spool)) as file, file:
        content = encode(["0" * 8, [record(13)], [], None, False])
        file.execute("INSERT INTO batches VALUES (13, ?), (14, ?)", (content, content[:-20]))
    assert read_batches(spool, 12, 14, ALL) == [(13, SpoolBatch("0" * 8, [record(13)])), (14, None)]


def test_whatever_the_damage_the_spool_opens_takes_more_and_gives_nothing_false(spool):
    for path in each_damaged(spool, 40):
        recorder = opened(path)
        append(recorder, ([record(99)], []))
        found = [each for _, batch in read_batches(path, 0, recorder.position, ALL) if batch for each in batch.records]
        assert found[-1].seq == 99, path
        assert all(each == record(each.seq) for each in found), path


def test_a_spool_that_was_cut_short_keeps_what_it_can_and_shows_the_loss(spool):
    os.truncate(spool, spool.stat().st_size - (16 << 10))
    found = seqs(spool, opened(spool).position)
    assert (found[0], found[-1]) == ([1], None)


@pytest.mark.parametrize("place", [18, 100, -100_000, None])
def test_damage_to_the_write_ahead_log_left_at_a_kill_is_not_taken_for_its_end(tmp_path, place):
    recorder = opened(tmp_path / "spool.db")
    append(recorder, *(([record(seq)], []) for seq in range(1, BATCHES + 1)))
    left = shutil.copytree(tmp_path, tmp_path / "killed")
    wal = bytearray((left / "spool.db-wal").read_bytes())
    if place:
        wal[place] ^= 1
    (left / "spool.db-wal").write_bytes(wal)
    found = seqs(left / "spool.db", opened(left / "spool.db").position)
    assert found[-1] == (None if place else [BATCHES])


def test_a_reader_never_checkpoints_the_spool(tmp_path):
    recorder = opened(path := tmp_path / "spool.db")
    append(recorder, ([record(1)], []))
    before = path.read_bytes()
    assert seqs(path, 1) == [[1]]
    assert path.read_bytes() == before


def test_a_damaged_device_file_is_made_anew_from_the_spool(spool, tmp_path):
    device_file.catch_up(path := spool.with_name("devices.db"), spool, BATCHES, 100)
    for damaged in each_damaged(path, 20):
        latest = {each.device: each.action["u"] for each in device_file.load(damaged, spool, BATCHES).records}
        assert latest == {"d0": 12, "d1": 10, "d2": 11}, damaged


@pytest.mark.parametrize(("closed", "outdated"), [(True, 0), (False, 3)])
def test_with_the_spool_gone_memory_is_trusted_only_after_an_orderly_stop(spool, closed, outdated):
    device_file.catch_up(path := spool.with_name("devices.db"), spool, BATCHES, 100, closed)
    spool.write_bytes(b"not a database" * 100)
    found = device_file.load(path, spool, opened(spool).position)
    assert (len(found.records), len(found.outdated)) == (3, outdated)


def journal_at(path):
    return Journal(path, Store(path.with_name("files")), Problems())


def test_a_damaged_journal_starts_only_once_the_database_has_filled_it_in(tmp_path):
    async def check():
        whole = journal_at(tmp_path / "journal.db")
        for number in range(40):
            await whole.record("mode", "x", f"d{number}", "stop", "admin", "smoke" * 30, {})
        refusals = []
        for path in each_damaged(copy_at_rest(tmp_path / "journal.db", tmp_path / "data/journal.db"), 40):
            if (journal := journal_at(path)).events != whole.events:
                assert all(event in whole.events for event in journal.events)
                with pytest.raises(BumplessError, match=r"Start again when it can.*delete") as refusal:
                    await journal_at(path).check_complete()
                refusals.append(refusal)
                journal.merge(whole.events)
                await journal.check_complete()
                await (again := journal_at(path)).check_complete()
                assert again.events == whole.events
        assert len(refusals) > 10

    asyncio.run(check())


def test_a_damaged_stored_file_is_refused_with_the_remedy_and_can_be_written_again(tmp_path):
    store, digest = Store(tmp_path / "files"), sha256(b"content")
    store.write(digest, b"content")
    assert store.read(digest) == b"content"
    (store.folder / digest).write_bytes(b"con")
    with pytest.raises(BumplessError, match="push the same bundle again"):
        store.read(digest)
    store.write(digest, b"content")
    assert store.read(digest) == b"content"


@pytest.mark.parametrize(("step_s", "keeps_rising"), [(3600, True), (365 * 86_400, False)])
def test_after_a_start_with_the_clock_ahead_order_holds_and_a_wrong_date_is_left_behind(tmp_path, step_s, keeps_rising):
    def run():
        journal, outcome = journal_at(tmp_path / "journal.db"), Outcome("0" * 32, 1.0)
        recorder = opened(tmp_path / "spool.db", journal.clock)
        asyncio.run(journal.record("mode", "x", "x", "stop", "admin", None, {}))
        decided = ids.id_prefix(journal.clock.now())
        append(recorder, ([], [outcome]))
        return journal.events[-1], outcome.arrival, decided

    with mock.patch("time.time", return_value=time.time() + step_s):
        ahead = run()
    (event, *rest), now = run(), time.time()
    assert event.id > ahead[0].id
    assert event.time == pytest.approx(now, abs=60)
    if keeps_rising:
        assert [later > earlier for later, earlier in zip(rest, ahead[1:], strict=True)] == [True, True]
    else:
        assert ids.ms_of(rest[1]) / 1000 == pytest.approx(now, abs=60)


def test_the_log_s_clock_does_not_step_back():
    clock, now = ids.LogClock(), time.time()
    readings = [clock.now(wall) for wall in (now, now + 3600, now + 1, now + 2, now + 3601)]
    assert readings == sorted(readings)
    assert readings[-1] == now + 3601
