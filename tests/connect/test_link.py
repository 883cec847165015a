import asyncio
from types import SimpleNamespace

import pytest

from bumpless.connect.link import DriverSession, LinkError


class CancelledWithReplyError(asyncio.CancelledError):
    """As asyncua's, when the reply and the cancellation come together."""


async def read(_):
    try:
        await asyncio.sleep(60)
    except asyncio.CancelledError:
        raise CancelledWithReplyError from None


def session():
    return DriverSession(SimpleNamespace(read=read, brokered=False, multiplexed=True))


def test_a_reply_that_meets_its_deadline_is_a_time_out_and_ends_no_loop():
    with pytest.raises(LinkError, match="no answer in time"):
        asyncio.run(session().read((), 0.01))


def test_a_real_cancellation_gets_through():
    async def cancel():
        reading = asyncio.create_task(session().read((), 60))
        await asyncio.sleep(0.01)
        reading.cancel()
        await asyncio.wait([reading])
        return reading.cancelled()

    assert asyncio.run(cancel())
