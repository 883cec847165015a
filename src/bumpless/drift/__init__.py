"""What a bundle's training data looked like, and how far a device's recent operation is from it."""

from bumpless.drift.reference import Operation, Reference

__all__ = ["Operation", "Reference"]
