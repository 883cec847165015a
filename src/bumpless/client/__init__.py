"""A client for the service, sync and async. It imports neither NumPy nor anything of the server's."""

from bumpless.client.asynchronous import AsyncClient, AsyncDevice
from bumpless.client.calls import ServiceError
from bumpless.client.synchronous import Client, Device
from bumpless.client.watchdog import Decision

__all__ = ["AsyncClient", "AsyncDevice", "Client", "Decision", "Device", "ServiceError"]
