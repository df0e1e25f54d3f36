"""Calls on a bare Connection, with no supervisor around it."""

import math

import msgspec

from mcpfleet.protocol.messages import Fields
from mcpfleet.runtime.budget import Budget


class Listener:
    """One client of an account. `answer` is awaited for each input request."""

    def __init__(self, account="account", owner=None, answer=None):
        self.account, self.owner, self._answer = account, owner or account, answer
        self.budget, self.patience = Budget(), 600
        self.heard = []

    def on_notification(self, method, params):
        self.heard.append(method)

    async def ask(self, method, params) -> Fields:
        self.heard.append(method)
        if self._answer:
            await self._answer()
        return {}


class Watcher:
    def __init__(self):
        self.heard = []

    def on_notification(self, method, params):
        self.heard.append(method)

    def on_noise(self, line):
        self.heard.append(line)

    def on_drop(self, connection):
        self.heard.append("dropped")


class Tokens:
    """Credentials whose tokens are "0", "1" and so on."""

    number = 0

    async def authorization(self):
        return str(self.number)

    async def rejected(self, authorization, challenge):
        self.number += 1
        return True


async def call(connection, listener=None, **arguments):
    params = {"name": "echo", "arguments": arguments}
    result = await connection.call("tools/call", params, {}, listener or Listener(), math.inf)
    return msgspec.json.decode(result["content"])[0]["text"]
