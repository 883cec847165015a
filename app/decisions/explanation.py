"""One decision, with the steps between its request and its action."""

from collections.abc import Mapping
from typing import Any

import msgspec

from bumpless.app.decisions.rerun import Redone, Rerun
from bumpless.app.decisions.stored import Stored
from bumpless.app.store import Store


def explain(described: dict[str, Any], history: list[Stored], store: Store, bundle_hashes: Mapping[str, str]) -> bytes:
    """`history` ends with the decision, and goes back far enough to rebuild the policy's memory."""
    *_, (stored, result) = Rerun().run(history, store, bundle_hashes)
    steps = definition = None
    if isinstance(result, Redone):
        plant, decisions = store.plant(stored.plant_hash), result.among
        tables = {
            "state": (plant.signals, decisions.state),
            "start": (plant.actions, decisions.start),
            "wanted": (plant.actions, decisions.wanted),
        }
        steps = {
            step: dict(zip(names, table[result.row].tolist(), strict=True)) for step, (names, table) in tables.items()
        }
        definition = plant.model_dump(mode="json", by_alias=True)
    return msgspec.json.encode({**described, "steps": steps, "definition": definition})
