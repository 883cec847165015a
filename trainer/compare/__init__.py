"""Trains several configs on several seeds each, and compares them."""
