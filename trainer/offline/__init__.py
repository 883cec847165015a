"""Learning from logs: the steps that are used, the simulator fitted to them, and off-policy evaluation."""
