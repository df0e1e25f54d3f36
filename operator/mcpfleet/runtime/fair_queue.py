"""A queue of services in which namespaces take turns, so that a large tenant delays no small one."""

from collections import OrderedDict

Key = tuple[str, str]
"""Namespace and name."""


class FairQueue:
    def __init__(self) -> None:
        self._waiting: OrderedDict[str, OrderedDict[str, None]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, key: Key) -> None:
        """A service that is waiting already keeps its place."""
        self._waiting.setdefault(key[0], OrderedDict())[key[1]] = None

    def pop(self) -> Key:
        namespace, names = self._waiting.popitem(last=False)
        name, _ = names.popitem(last=False)
        if names:
            self._waiting[namespace] = names
        return namespace, name
