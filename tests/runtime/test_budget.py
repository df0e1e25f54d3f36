import asyncio
import random

import pytest

from mcpfleet.runtime.budget import FOR_REPLIES, FOR_REQUESTS, MIB, Budget, MemoryPool, OverBudget


def fill(budget, step, limit):
    while budget.fits(step, limit):
        budget.add(step)


@pytest.mark.parametrize("seed", range(5))
def test_namespaces_that_take_all_they_can_leave_room_for_a_small_one(seed):
    pool, choose = MemoryPool(), random.Random(seed).choice
    greedy = [pool.budget(f"n{number}") for number in range(25)]
    for budget in greedy + [choose(greedy) for _ in range(50)]:
        fill(budget, choose([MIB // 16, MIB, 30 * MIB]), choose([FOR_REQUESTS, FOR_REPLIES]))
    assert max(budget.held for budget in greedy) <= FOR_REPLIES
    assert pool.held <= pool.limit and pool.budget("small").fits(MIB)


def test_a_buffer_that_replies_share_counts_once_until_the_last_is_sent():
    budget, shared = Budget(), bytes(FOR_REPLIES // 2 + 1)
    with budget.sending_buffers([shared]):
        with budget.sending_buffers([shared, shared]), pytest.raises(OverBudget):
            budget.sending_buffers([memoryview(shared)]).__enter__()
        assert budget.held >= len(shared)
    assert budget.held == 0


async def test_unread_replies_hold_up_only_the_readers_of_single_calls():
    budget = Budget()
    with budget.sending(100 * MIB):
        call = asyncio.create_task(budget.reserve("call", MIB, patience=600))
        await asyncio.sleep(0)
        await budget.reserve("pipe", 30 * MIB)
        await budget.reserve("impatient call", MIB, patience=0)
        assert not call.done()
        with pytest.raises(OverBudget):
            await budget.reserve("impatient call", 32 * MIB, patience=0)
    await call
    for reader in ("call", "pipe", "impatient call"):
        budget.release(reader)
    assert budget.held == 0
