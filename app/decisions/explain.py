"""How one logged decision was made. Every value comes from deciding it again."""

from typing import Any

import msgspec

from bumpless.app.decisions.record import Record
from bumpless.app.decisions.rerun import Controllers, Recomputed, Rerun


def explain(described: dict[str, Any], history: list[Record], controllers: Controllers) -> bytes:
    """Adds the steps between request and action. `history` ends with the decision, and rebuilds the policy's memory."""
    *_, (record, result) = Rerun().run(history, controllers)
    steps = definition = None
    if isinstance(result, Recomputed):
        plant, decisions = controllers(record.plant_hash, None).plant, result.among
        tables = {
            "state": (plant.signals, decisions.state),
            "start": (plant.actions, decisions.start),
            "wanted": (plant.actions, decisions.wanted),
        }
        if decisions.base is not None:
            tables["base"] = plant.actions, decisions.base
        steps = {
            step: dict(zip(names, table[result.row].tolist(), strict=True)) for step, (names, table) in tables.items()
        }
        definition = plant.model_dump(mode="json", by_alias=True)
    return msgspec.json.encode({**described, "steps": steps, "definition": definition})
