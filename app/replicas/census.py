"""A replica's picture of the whole fleet, most of which other replicas decide. It is for status, and a last resort."""

import asyncio
import time

from bumpless.app.act.devices import Devices
from bumpless.app.replicas.connection import Connection
from bumpless.app.replicas.memory import decode_kept

AT_A_TIME = 500
REST_PER_DEVICE_S = 300e-6  # about thirty times what one costs


async def take_census(connection: Connection, devices: Devices) -> None:
    if not connection.up:
        return
    began, cursor, client = time.time(), None, connection.client
    while cursor != 0:
        cursor, keys = await connection.ask(client.scan(cursor or 0, f"{connection.prefix}device:*", AT_A_TIME))
        if keys:
            devices.merge_remote(decode_kept(each).record for each in await connection.ask(client.mget(keys)) if each)
            await asyncio.sleep(len(keys) * REST_PER_DEVICE_S)
    devices.counted = began
