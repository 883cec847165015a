"""Room for many connections."""

import sys
from contextlib import suppress

OPEN_FILE_LIMITS = (1 << 20, 65_536, 10_240)  # macOS reports no hard limit, and may grant only the last


def raise_open_file_limit() -> int:
    """Shells, systemd and Docker all start a process with a soft limit of about 1,024. Returns the new one."""
    if sys.platform == "win32":  # sockets are not counted there
        return OPEN_FILE_LIMITS[0]
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return OPEN_FILE_LIMITS[0]
    for limit in OPEN_FILE_LIMITS:
        wanted = max(soft, limit if hard == resource.RLIM_INFINITY else min(limit, hard))
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
    return soft
