"""`mcpfleet`, with a stand-in for DNS: every name resolves to the loopback address in POD_HOST."""

import os
from functools import partial

from mcpfleet.apps.cli import main
from mcpfleet.apps.operator import operator


class OneAddress:
    async def resolve(self, *_):
        return [{"host": os.environ["POD_HOST"]}]


if __name__ == "__main__":
    operator.AddressPolicy = partial(operator.AddressPolicy, resolver=OneAddress())
    main()
