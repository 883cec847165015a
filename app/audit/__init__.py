"""`GET /audit`. The engine is `bumpless.audit`."""
