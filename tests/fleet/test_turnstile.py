import asyncio
from collections import Counter

from mcpfleet.fleet.runtime import Turnstile


async def test_a_crowd_passes_a_few_per_turn_of_the_loop():
    turnstile, passed, turn = Turnstile(width=4), Counter(), 0

    async def enter():
        await turnstile.wait()
        passed[turn] += 1

    crowd = asyncio.gather(*(enter() for _ in range(100)))
    while not crowd.done():
        turn += 1
        await asyncio.sleep(0)
    assert (passed.total(), max(passed.values())) == (100, 4)
