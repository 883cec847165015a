"""What a bundle's training data looked like, and how far a device's recent operation is from it."""

from bumpless.drift.reference import Reference
from bumpless.drift.response import Operation

__all__ = ["Operation", "Reference"]
