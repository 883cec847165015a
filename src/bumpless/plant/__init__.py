"""The plant file: one kind of process, with its signals, limits and fallback."""

from bumpless.plant.limits import Action, Condition, Interlock, Limits, Signal
from bumpless.plant.schema import PLANT_FILE, Expectation, Plant, load_plant, parse_plant

__all__ = [
    "PLANT_FILE",
    "Action",
    "Condition",
    "Expectation",
    "Interlock",
    "Limits",
    "Plant",
    "Signal",
    "load_plant",
    "parse_plant",
]
