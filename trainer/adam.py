"""Adam (Kingma and Ba, 2015) by the kernel that `torch.optim` uses, without its upkeep."""

from typing import Any

import numpy as np
import torch

from bumpless.trainer.backend import Array, as_tensor, to_device
from bumpless.trainer.checkpoint import State
from bumpless.trainer.networks import Perceptrons

USUAL: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
}


class Adam:
    def __init__(self, network: Perceptrons) -> None:
        self._parameters = as_tensor(network.parameters)
        self._mean, self._square = torch.zeros_like(self._parameters), torch.zeros_like(self._parameters)
        self._count = to_device(np.zeros((), np.float32), network.device)  # NumPy adds 1 twenty times quicker
        self._steps = as_tensor(self._count)

    def step(self, gradient: Array, lr: float) -> None:
        self._count += 1
        tensors = [self._parameters], [as_tensor(gradient)], [self._mean], [self._square]
        torch._fused_adam_(*tensors, [], [self._steps], lr=lr, **USUAL)

    def state(self) -> State:
        return {"mean": self._mean, "square": self._square, "steps": self._steps}

    def restore(self, state: State) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(torch.from_numpy(state[name]))
