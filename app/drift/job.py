"""One look at a plant's drift. Runs in the database process."""

import time
import zipfile
from datetime import UTC
from functools import lru_cache

from bumpless.app.database.connection import transaction
from bumpless.app.drift import recent
from bumpless.app.drift.summary import summarize
from bumpless.app.drift.views import Drift
from bumpless.app.rollout.log import latest_arrival
from bumpless.app.store import Store
from bumpless.drift.reference import FILE, Reference

_last: dict[str, tuple[object, Drift]] = {}  # by plant: what a look rested on, and what it found


def look(url: str, store: Store, plant_hash: str, version: str, bundle_hash: str) -> tuple[Drift, float]:
    """The drift, and the processor time that finding it took."""
    plant, reference = store.plant(plant_hash), _reference(store, bundle_hash)
    if reference is None:
        return Drift(version=version, verdict="no_reference"), 0.0
    started, arrival = time.thread_time(), latest_arrival(url)
    with transaction(url) as connection:
        grounds = plant_hash, bundle_hash, recent.latest_ids(connection, 1, plant.plant), arrival
        if plant.plant in _last and _last[plant.plant][0] == grounds:
            return _last[plant.plant][1], 0.0
        departures, times = [], []
        for rows in filter(None, recent.sample(connection, plant.plant)):
            departures.append(reference.compare(recent.to_operation(rows, store, reference, plant.period_s)))
            times += [row.time for row in rows]

    drift = summarize(version, reference, departures)
    if times:
        drift.devices, drift.decisions, drift.until = len(departures), len(times), max(times).replace(tzinfo=UTC)
    _last[plant.plant] = grounds, drift
    return drift, time.thread_time() - started


@lru_cache(maxsize=16)
def _reference(store: Store, bundle_hash: str) -> Reference | None:
    """Straight from the zip, which was vetted. Opening the bundle would bring ONNX Runtime into this process."""
    with zipfile.ZipFile(store.folder / bundle_hash) as files:
        return Reference.from_json(files.read(FILE)) if FILE in files.namelist() else None
