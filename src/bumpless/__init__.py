"""Learned controllers on real setpoints, behind limits they cannot change."""

import os

# Otherwise ONNX Runtime reports usage to its maker, and a plant's network is no place for that.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
