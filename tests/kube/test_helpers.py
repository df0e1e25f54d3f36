import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpfleet.kube import decoding
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.refreshing_cache import OUTAGE_GRACE, RefreshingCache
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter

TRICKY_TEXT = st.text('{}[]"\\a')
JSON = st.recursive(
    TRICKY_TEXT, lambda inner: st.lists(inner) | st.dictionaries(TRICKY_TEXT, inner), max_leaves=8
)


def nested(value, depth):
    for _ in range(depth):
        value = [value]
    return value


@settings(derandomize=True, max_examples=60, deadline=None)
@given(JSON)
def test_pruning_cuts_only_what_is_too_deep(value):
    data = json.dumps({"before": value, "deep": nested(value, 300), "after": value}).encode()
    kept = {"before": value, "deep": nested(None, decoding.MAX_DEPTH - 1), "after": value}
    assert json.loads(decoding.pruned(data)) == kept


def test_json_too_deep_for_python_still_decodes():
    assert decoding.decode(b'{"a":' + b"[" * 50_000 + b"]" * 50_000 + b',"b":1}')["b"] == 1


def test_each_key_has_its_own_burst_and_keeps_its_debt_among_many():
    pacer = KeyedRateLimiter(per_second=0.001, burst=3)
    assert [pacer.admit("noisy") for _ in range(5)] == [True, True, True, False, False]
    assert all(pacer.admit(key) for key in range(3000))
    assert not pacer.admit("noisy")


async def test_one_question_is_asked_once_and_the_cache_is_bounded():
    cache, asked = RefreshingCache(limit=2), []

    async def ask():
        asked.append(1)
        return len(asked), 60

    assert {it.value for it in await asyncio.gather(*(cache.get("a", ask) for _ in range(50)))} == {1}
    await cache.get("b", ask)
    await cache.get("c", ask)
    assert ["a" in cache, "b" in cache, "c" in cache] == [False, True, True]


async def test_an_old_answer_stands_in_only_for_a_while():
    def failing(code):
        async def ask():
            raise KubeError(code, "no")

        return ask

    async def after_expiry(code, seconds=1):
        now = 0
        cache = RefreshingCache(limit=1, clock=lambda: now)
        cache.put("key", "old", 0)
        now += seconds
        return (await cache.get("key", failing(code))).value

    assert await after_expiry(503) == "old"
    assert await after_expiry(403) == "old"
    with pytest.raises(KubeError):
        await after_expiry(503, OUTAGE_GRACE)
