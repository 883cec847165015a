"""The service: one folder per feature."""
