"""The states that a plant's devices really sent, from the decision log."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from sqlalchemy import Row

from bumpless.app.decisions.filters import Filter
from bumpless.app.decisions.queries import logged_inputs, scan
from bumpless.app.store import Store
from bumpless.arrays import Floats
from bumpless.control.reading import read
from bumpless.errors import NotFoundError
from bumpless.plant import Plant


def visited_states(url: str, store: Store, plant: Plant, wanted: Filter, most: int) -> Floats:
    """Newest first, in the order of `plant`'s signals, with NaN for a reading that was no number."""
    tables = [
        _states(list(rows), store.plant(plant_hash), plant)
        for some in scan(url, wanted, newest_first=True, most=most)
        for plant_hash, rows in groupby(some, key=lambda row: row.plant_hash)
    ]
    if not tables:
        raise NotFoundError(f"the log holds no such decision of `{plant.plant}`, so there are no visited states")
    return np.concatenate(tables)


def _states(rows: Sequence[Row[Any]], then: Plant, now: Plant) -> Floats:
    """A request is read by the plant file that it was sent under, whose signals may have changed since."""
    sent = dict(zip(then.signals, logged_inputs(then, rows).state.T, strict=True))
    for name in sent.keys() & now.state.keys():
        before, signal = then.state[name], now.state[name]
        if before.values != signal.values:
            sent[name] = np.array([read(before.shown(each), signal, 0).value for each in sent[name].tolist()])
    return np.column_stack([sent.get(name, np.full(len(rows), np.nan)) for name in now.signals])
