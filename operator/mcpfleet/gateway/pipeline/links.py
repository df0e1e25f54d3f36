"""Makes each URI in a result lead back to the service that sent it.

A URI that no list shows is routed by its scheme. The first of an agent's services to send such a URI claims
the scheme, in a Lease, so its URIs stay as they are and every replica can route them. Any URI that would
not lead back to its service is qualified.
"""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256

import msgspec
from msgspec import Raw

from mcpfleet.fleet.catalogue import uris
from mcpfleet.fleet.directory import Directory, Unresolved
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.ports import Refused, Replicas
from mcpfleet.protocol.messages import Fields, Params, encode, value
from mcpfleet.runtime.budget import LARGE
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter
from mcpfleet.runtime.single_flight import SingleFlight

MAX_LINKS = 50_000
SCHEMES_PER_AGENT = 64
_LOOK_UPS_PER_SECOND, _LOOK_UP_BURST = 5, 100
_CLAIM_SECONDS = 2
_LINKS_IN_ONE_TURN = 16
_MEMBERS = ("content", "contents", "messages")
_URI = b'"uri"'
_CHUNK = 64 << 10
"""A large result is searched in parts, since the search lists every match."""
_may_have_uri = re.compile(_URI).search
# Inside a string these quotes would be escaped, so this finds only members.
_URI_MEMBER = re.compile(rb'"uri"(?<!\\"uri")\s*+:\s*+("(?:[^"\\]++|\\.)*+")')


def may_have_links(result: Fields) -> bool:
    member = result.get("content") or result.get("contents") or result.get("messages")
    if member is None or len(member) <= LARGE:
        return member is not None and _may_have_uri(member) is not None
    view, find = memoryview(member), _vector_search()
    return any(find(view[at : at + _CHUNK + len(_URI)]) for at in range(0, len(view), _CHUNK))


@cache
def _vector_search() -> Callable[[memoryview], object]:
    """`re` takes as long to search a large result as msgspec takes to parse it."""
    from ahocorasick_rs import BytesAhoCorasick

    return BytesAhoCorasick([_URI]).find_matches_as_indexes


class Links:
    def __init__(self, replicas: Replicas) -> None:
        self._replicas = replicas
        self._claiming: SingleFlight[None] = SingleFlight()
        self._limiter = KeyedRateLimiter(_LOOK_UPS_PER_SECOND, _LOOK_UP_BURST)

    async def find_claim(self, context: RequestContext, uri: str) -> None:
        """Lets the directory route `uri` by a claim that another replica, or an earlier one, has made."""
        directory, scheme = context.directory, uris.scheme_of(uri)
        if scheme in directory.scheme_claims or not directory.needs_claim(uri):
            return
        if not self._limiter.admit(context.namespace):
            raise Refused(429, "This agent asks for too many resources that no service lists.", 1)
        if holder := await self._replicas.holder(_claim_name(context.namespace, scheme)):
            directory.scheme_claims[scheme] = holder.partition("/")[2]

    async def readable(self, result: Fields, context: RequestContext, service: Service) -> Fields:
        """`result`, with those of its URIs qualified that need it. Raises `Failure`."""
        if not context.directory.prefixed:
            return result
        spellings: dict[str, str] = {}
        if context.method == "resources/read":  # What was read keeps the URI that the caller used.
            spellings[uris.split(context.name)[0]] = context.name
        changed = {}
        for name in result.keys() & _MEMBERS:
            if text := await self._rewritten(result[name], spellings, context.directory, service):
                changed[name] = Raw(text)
        return marked(result | changed) if changed else result

    async def _rewritten(
        self, member: Raw, spellings: dict[str, str], directory: Directory, service: Service
    ) -> bytes | None:
        view, done = memoryview(member), 0
        pieces: list[bytes | memoryview] = []
        claim_by = asyncio.get_running_loop().time() + _CLAIM_SECONDS
        for count, match in enumerate(_URI_MEMBER.finditer(view), 1):
            if count > MAX_LINKS:
                raise Failure("ResultTooLarge", f"The reply has over {MAX_LINKS:,} URIs. Ask for less.")
            if count % _LINKS_IN_ONE_TURN == 0:
                await asyncio.sleep(0)
            try:
                uri = msgspec.json.decode(match[1], type=str)
            except ValueError:
                continue
            if uri not in spellings:
                spellings[uri] = await self._spelling(uri, directory, service, claim_by)
            if spellings[uri] != uri:
                pieces += view[done : match.start(1)], encode(spellings[uri])
                done = match.end(1)
        return b"".join([*pieces, view[done:]]) if pieces else None

    async def _spelling(self, uri: str, directory: Directory, service: Service, claim_by: float) -> str:
        if not service.has_resources:
            return uri  # Its server could not be asked for it, so there is nothing to route.
        scheme, claims = uris.scheme_of(uri), directory.scheme_claims
        if scheme not in claims and len(claims) < SCHEMES_PER_AGENT and directory.needs_claim(uri):
            key = service.namespace, scheme
            if key in self._claiming or self._limiter.admit(service.namespace):
                with suppress(Refused, TimeoutError):
                    async with asyncio.timeout_at(claim_by):
                        await self._claiming.run(key, partial(self._claim, scheme, directory, service))
        return spelling(uri, directory, service)

    async def _claim(self, scheme: str, directory: Directory, service: Service) -> None:
        name = _claim_name(service.namespace, scheme)
        holder, _ = await self._replicas.claim(name, f"{service.namespace}/{service.name}")
        directory.scheme_claims[scheme] = holder.partition("/")[2]


def spelling(uri: str, directory: Directory, service: Service) -> str:
    """The URI by which this caller reaches the service's `uri` on any replica."""
    with suppress(Unresolved):
        if directory.resolve_uri(uri, guess=False) == (service, uri):
            return uri
    return uris.qualified(uri, service.name)


def marked(fields: Fields) -> Fields:
    meta: Params = dict(value(fields, "_meta", Fields) or {})
    return fields | {"_meta": Raw(encode(meta | {uris.QUALIFIED_KEY: True}))}


def _claim_name(namespace: str, scheme: str) -> str:
    return sha256(f"scheme {namespace} {scheme}".encode()).hexdigest()[:32]
