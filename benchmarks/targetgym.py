"""Trains a correction on each TargetGym plant's tuned PID, at the defaults, and says how far it gets towards its MPC.

    python -m benchmarks.targetgym [PLANT]... [--seeds 0 1 2] [--peers] [--set KEY=VALUE]

Each bundle is scored through the service's decision code on episodes 0 to 9, for which TargetGym has recorded both
controllers. Its MPC sees hidden state. With `--peers`, Stable-Baselines3's SAC and TD3 get the CPU time that we took.
"""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.environments import peer_environment

if __name__ == "__main__":
    python = peer_environment("targetgym", "target-gym==0.6.1", shares_ours=True) / "python"
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
    script = Path(__file__).with_name("peers") / "targetgym_runs.py"
    sys.exit(subprocess.run([python, script, *sys.argv[1:]], env=environment).returncode)
