"""Learned controllers on real setpoints, behind limits they cannot change."""
