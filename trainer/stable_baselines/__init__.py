"""Reads Stable-Baselines3 files for `bumpless import`. They are pickles, so the service never comes here."""
