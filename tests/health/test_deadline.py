import asyncio

import pytest

from mcpfleet.runtime.deadline import within


async def test_a_cancel_that_comes_as_the_work_ends_is_not_lost():
    work = asyncio.get_running_loop().create_future()
    waiting = asyncio.create_task(within(work, 60))
    await asyncio.sleep(0)
    work.set_result(None)
    waiting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await waiting
