"""Turns a policy made elsewhere into a bundle that does the same. Start at `importer`."""
