"""Disks that are full or slow."""

import resource
import subprocess
from contextlib import contextmanager, suppress

SLOW_SYNC = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>
int fdatasync(int file) {
    if (!access(getenv("SLOW_WHILE"), F_OK)) sleep(3);
    return ((int (*)(int)) dlsym(RTLD_NEXT, "fdatasync"))(file);
}
"""


@contextmanager
def full_disk(server):
    """Each write of the deciding process fails, until the block or the process ends."""
    process = server.process.pid
    resource.prlimit(process, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            resource.prlimit(process, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


def slow_sync_shim(folder):
    """For LD_PRELOAD: the spool's syncs stall while the file that SLOW_WHILE names exists."""
    shim = folder / "slow.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", shim], input=SLOW_SYNC, text=True, check=True)
    return shim
