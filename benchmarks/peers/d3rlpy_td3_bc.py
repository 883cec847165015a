"""d3rlpy's TD3+BC, with the paper's settings, on a log that benchmarks/offline.py wrote.

Arguments: the log, the file for the policy, the seed, the number of updates, and the action's two bounds.
"""

import sys

import d3rlpy
import numpy as np
import torch

log, policy, seed, updates, low, high = sys.argv[1:]
torch.set_num_threads(1)
d3rlpy.seed(int(seed))

rows = np.loadtxt(log, delimiter=",", skiprows=1, dtype=np.float32)
device, state, action, reward = rows[:, 1], rows[:, 2:-2], rows[:, -2:-1], rows[:, -1]
dataset = d3rlpy.dataset.MDPDataset(
    state, action, reward, terminals=np.zeros(len(rows)), timeouts=np.append(np.diff(device) != 0, True)
)
learner = d3rlpy.algos.TD3PlusBCConfig(
    observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
    action_scaler=d3rlpy.preprocessing.MinMaxActionScaler(minimum=[float(low)], maximum=[float(high)]),
).create()
learner.fit(
    dataset,
    n_steps=int(updates),
    n_steps_per_epoch=int(updates),
    logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
    show_progress=False,
)
learner.save_policy(policy)
