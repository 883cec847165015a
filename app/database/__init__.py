"""The database. Only worker processes import this."""
