"""Health routes and metrics."""
