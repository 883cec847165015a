"""Runs a bundle in closed loop with faulty readings and a shifted plant."""
