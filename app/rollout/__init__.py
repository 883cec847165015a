"""Versions, and which devices get which."""
