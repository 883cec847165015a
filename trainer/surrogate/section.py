"""The `simulator` key of a training config."""

from typing import Annotated

from pydantic import Field

from bumpless.plant.limits import Number
from bumpless.trainer.features.section import Estimated


class SimulatorSection(Estimated):
    rollout_steps: int = Field(default=25, ge=1, le=1_000)
    penalty: Annotated[Number, Field(ge=0)] = 1.0
