import resource
from contextlib import contextmanager, suppress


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
