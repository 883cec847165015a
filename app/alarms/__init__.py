"""Alarms that decisions raise: following them from one decision to the next, listing and acknowledging them."""
