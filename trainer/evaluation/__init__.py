"""Judges a version in closed loop, through the service's decision code. Nothing here needs torch."""
