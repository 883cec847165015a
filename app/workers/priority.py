"""For long work that nobody's control waits on."""

import os
import sys


def use_spare_time_only() -> None:
    """This thread, and those it starts, give way at once to a decision. Niceness alone lets them finish their turn."""
    if sys.platform == "linux":
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
