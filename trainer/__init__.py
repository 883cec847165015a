"""Trains TD3 policies on simulators, exports them as bundles, and judges bundles in closed loop."""
