"""The state of one class's rollout. It is stored, so every replica gives a service the same version."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Collection
from typing import Any

import msgspec


class ClassVersion(msgspec.Struct, frozen=True):
    generation: int
    spec: dict[str, Any]


class ClassRollout(msgspec.Struct, frozen=True):
    class_uid: str
    current: ClassVersion
    """The version of every service that is not waiting."""
    earlier: list[ClassVersion] = []
    waiting: dict[str, int] = {}
    """The generation that each waiting service still runs, by its uid, in the order of their turns."""
    stepped_at: float = 0
    """When the last batch began, in seconds since the epoch."""

    def version_for(self, uid: str) -> ClassVersion:
        generation = self.waiting.get(uid)
        return next((it for it in self.earlier if it.generation == generation), self.current)

    def towards(self, version: ClassVersion, services: Collection[str]) -> "ClassRollout":
        """Makes every service wait for `version`.

        Those on the newest version go first, since a change in mid-rollout is often the repair of that one.
        """
        running = {uid: self.version_for(uid).generation for uid in services}
        waiting = dict(sorted(running.items(), key=lambda it: (-it[1], it[0])))
        return ClassRollout(self.class_uid, version, [*self.earlier, self.current], waiting, self.stepped_at)

    def stepped(self, services: Collection[str], batch_size: int, now: float) -> "ClassRollout":
        """Gives the next batch the current version, and drops what no service needs any more."""
        waiting = dict([it for it in self.waiting.items() if it[0] in services][batch_size:])
        needed = set(waiting.values())
        earlier = [version for version in self.earlier if version.generation in needed]
        return ClassRollout(self.class_uid, self.current, earlier, waiting, now)

    def encoded(self) -> str:
        """Compressed, since a ConfigMap holds 1 MiB."""
        return b64encode(zlib.compress(msgspec.json.encode(self))).decode()

    @classmethod
    def decoded(cls, text: str) -> "ClassRollout | None":
        try:
            return msgspec.json.decode(zlib.decompress(b64decode(text)), type=cls)
        except (ValueError, zlib.error):
            return None
