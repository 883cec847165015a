"""`bumpless backup` and `restore`. They run beside the service, or without one, and go by the files alone."""
