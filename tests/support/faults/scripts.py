"""What happens on the stage, and in which order."""

import itertools
import time
from contextlib import ExitStack, suppress
from functools import partial

import psutil

from tests.support.faults.operating import Operator
from tests.support.server import resident_mb


def shuffled_again_and_again(cards, rng):
    """So that even a short run meets each."""
    while True:
        yield from rng.sample(cards, len(cards))


def kills(stage, count, *, rare_faults=False):
    """Each kill comes under some conditions, after two other events. Yields the kills so far."""
    operator = Operator(stage)
    hung, stopped, full = stage.postgres_hung, stage.postgres_stopped, stage.disk_full
    conditions = [[], [stopped], [hung], [full]]
    if count > len(conditions):
        conditions += [[], [stopped, full], [hung, full]]
    events = [stage.terminate, stage.kill_workers, operator.upload_corrupt_bundle, operator.stop_or_resume]
    events += [operator.upload_corrupt_bundle, *[operator.promote_or_roll_back] * 3]
    dealt = shuffled_again_and_again(events, stage.rng)
    rare = [stage.kill_in_slow_sync, stage.damage_a_file, stage.write_half_a_plant_file]
    rare += [partial(stage.crowd, operator.stop_or_resume), partial(stage.step_clock, operator.promote_or_roll_back)]
    rare += [partial(fault, operator.stop_or_resume) for fault in (stage.restore_postgres, stage.restore_data_folder)]
    rare_dealt = shuffled_again_and_again(rare, stage.rng)
    for these in itertools.islice(shuffled_again_and_again(conditions, stage.rng), count):
        with ExitStack() as lasting:
            for condition in these:
                lasting.enter_context(condition())
            for event in (next(dealt), next(dealt), stage.kill):
                event()
                stage.fleet.wait_for_answers()
            if full in these:
                stage.fill_disk()  # again, so that some unlogged answers outlast the fault
        stage.fleet.wait_for_answers()
        if rare_faults:
            next(rare_dealt)()
            stage.fleet.wait_for_answers()
        yield stage.done["Service killed"]


def outage(stage, seconds, samples=10):
    """Postgres is stopped for the first half, and hung for the second. Yields the memory in use as it goes."""
    for condition in (stage.postgres_stopped, stage.postgres_hung):
        with condition():
            for _ in range(samples // 2):
                yield peak_mb(stage, seconds / samples), stage.server.metric("bumpless_backlog")
    yield peak_mb(stage, seconds / samples), stage.server.metric("bumpless_backlog")


def peak_mb(stage, seconds):
    """The most that was resident, in all the service's processes together."""
    end, peak = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, resident_mb(stage.server.process.pid))
        time.sleep(0.5)
    return peak
