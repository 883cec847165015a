"""A client for the service, sync and async. It imports neither NumPy nor anything of the server's."""

from bumpless.client.calls import ServiceError
from bumpless.client.clients import AsyncClient, Client
from bumpless.client.device import AsyncDevice, Device
from bumpless.client.watchdog import Decision

__all__ = ["AsyncClient", "AsyncDevice", "Client", "Decision", "Device", "ServiceError"]
