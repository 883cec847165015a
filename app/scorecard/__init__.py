"""The scorecard: what each version did beside the fallback, from the log."""
