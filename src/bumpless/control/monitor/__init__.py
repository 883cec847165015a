"""The bundle's model of normal states. A score above 1 is anomalous."""

from bumpless.control.monitor.model import Monitor, Verdict

__all__ = ["Monitor", "Verdict"]
