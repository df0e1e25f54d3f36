"""A draining replica reports its calls in flight to the others, so that they still count against quotas."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NoReturn

import aiohttp
import msgspec

from mcpfleet.fleet.registry import Fleet
from mcpfleet.gateway.peers.forwarding import HEADER
from mcpfleet.gateway.peers.quota_holders import CallCounts, QuotaHolders
from mcpfleet.gateway.ports import Refused, Replicas
from mcpfleet.gateway.seal import Seal, Sealed
from mcpfleet.net.http_request import Request, Response

PATH = "/replica/draining"
_GAP_SECONDS = 0.2
_TRUSTED_SECONDS = 5
"""A report counts for this long, since its replica may be killed before it sends the next."""
_VALID_SECONDS = 120
_MAX_BYTES = 4 << 20
_TIMEOUT = aiohttp.ClientTimeout(total=2)


class DrainReport(Sealed):
    replica: str
    nonce: str
    """The body is encrypted for it."""


class DrainReports:
    def __init__(self, fleet: Fleet, replicas: Replicas, seal: Seal, holders: QuotaHolders) -> None:
        self._fleet = fleet
        self._replicas = replicas
        self._seal = seal
        self._holders = holders
        self._received: dict[str, tuple[CallCounts, asyncio.TimerHandle]] = {}
        """By replica: its last report, and the timer that drops it."""

    @asynccontextmanager
    async def sending(self) -> AsyncIterator[None]:
        """Gives up counting, and reports the calls that are left until the block ends."""
        self._holders.reported = reported = asyncio.Event()
        # A certificate names the Service and not a Pod. Only a replica can read the report.
        connector = aiohttp.TCPConnector(ssl=False, force_close=True)
        async with aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT) as http:
            try:
                await self._send(http, self._holders.in_flight())
            finally:
                reported.set()
            repeating = asyncio.create_task(self._repeat(http))
            try:
                yield
            finally:
                repeating.cancel()
                await asyncio.wait([repeating])
            await self._send(http, {})

    async def receive(self, request: Request) -> Response:
        report = self._seal.open(DrainReport, request.headers.get(HEADER, ""), self._replicas.own)
        if not report:
            raise Refused(410, "This request is not for this replica.")
        request.admit()
        try:
            plain = self._seal.decrypt(await request.read_small(_MAX_BYTES) or b"", report.nonce)
        except ValueError:
            raise Refused(400, "The report is too large, or was changed on its way.") from None
        self._holders.forget(report.replica)
        self._count(report.replica, msgspec.msgpack.decode(plain, type=CallCounts))
        return Response(status=204)

    def _count(self, replica: str, counts: CallCounts) -> None:
        """Replaces what that replica has reported before."""
        changed = set(counts)
        if before := self._received.pop(replica, None):
            changed.update(before[0])
            before[1].cancel()
        if counts:
            timer = asyncio.get_running_loop().call_later(_TRUSTED_SECONDS, self._count, replica, {})
            self._received[replica] = counts, timer
        for key in changed:
            if service := self._fleet.get(key):
                reports = (Counter(it.get(key)) for it, _ in self._received.values())
                service.quota.elsewhere = sum(reports, Counter[str]())

    async def _repeat(self, http: aiohttp.ClientSession) -> NoReturn:
        while True:
            await asyncio.sleep(_GAP_SECONDS)
            await self._send(http, self._holders.in_flight())

    async def _send(self, http: aiohttp.ClientSession, counts: CallCounts) -> None:
        if not self._holders.has_counted:
            return
        report = DrainReport(time.time() + _VALID_SECONDS, self._replicas.own, secrets.token_hex(16))
        body = self._seal.encrypt(msgspec.msgpack.encode(counts), report.nonce)

        async def send_to(peer: str) -> None:
            url, headers = peer.partition("@")[2] + PATH, {HEADER: self._seal.close(report, peer)}
            with suppress(aiohttp.ClientError, TimeoutError):
                (await http.post(url, data=body, headers=headers, allow_redirects=False)).release()

        await asyncio.gather(*map(send_to, await self._replicas.peers()))
