"""Learning from logs: which steps are used, and what they can say of a policy that never ran."""
