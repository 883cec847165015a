"""Deciding: from a request to a recorded answer."""
