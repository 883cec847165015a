"""The decision log: the spool, the shipper, and reading the log back."""
