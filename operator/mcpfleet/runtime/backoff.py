"""How long to wait before trying again."""

import random
from collections.abc import Callable


def backoff(
    failures: int, longest: float, chance: Callable[[], float] = random.random, first: float = 1
) -> float:
    """`first` seconds after one failure, doubling up to `longest`, less up to a quarter as jitter."""
    return min(first * 2.0 ** min(max(failures - 1, 0), 20), longest) * (1 - chance() / 4)
