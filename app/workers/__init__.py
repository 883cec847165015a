"""Other processes, for all work that could hold up a decision."""
