"""The services that one caller may use, and which of them a name means."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from heapq import nlargest
from itertools import islice
from operator import attrgetter

from mcpfleet.api.login import login_command
from mcpfleet.api.names import mcp_path
from mcpfleet.fleet.access.rules import Identity
from mcpfleet.fleet.catalogue import uris
from mcpfleet.fleet.catalogue.listing import HEAD_LENGTH, Listing
from mcpfleet.fleet.catalogue.naming import listed_names, prefix_of
from mcpfleet.fleet.index import ANY_RESOURCE, APP_TOOL, TEMPLATE_HEAD, UNKNOWN_TOOLS, Index, Mark
from mcpfleet.fleet.personal import LOGIN_TOOL, People, PersonalService
from mcpfleet.fleet.service import Service
from mcpfleet.upstream.entries import PROMPTS, RESOURCES, TEMPLATES, TOOLS, ListKind

MAX_CANDIDATES = 20
_COMPARED, _COMPARED_CLOSELY, _COMPARED_LENGTH = 2000, 10, 48
"""Suggestions are a courtesy, and must not cost more than a few milliseconds."""
_MATCHING_WORK = 40_000
"""Characters of templates and URI that one look-up may match, which is a few milliseconds."""
_BY_NAME = attrgetter("name")


class Unresolved(Exception):
    def __init__(
        self, reason: str, message: str, candidates: Iterable[str] = (), down: Service | None = None
    ) -> None:
        self.reason = reason
        self.candidates = list(islice(candidates, MAX_CANDIDATES))
        self.down = down
        """The one service that could have it, when that has no connection."""
        super().__init__(message + (f" Candidates: {', '.join(self.candidates)}." if self.candidates else ""))


class Directory:
    """An agent's endpoint."""

    __slots__ = ("_caller", "_index", "_services", "granted", "open_apps", "people", "read_only")
    prefixed = True

    def __init__(
        self,
        services: Mapping[str, Service],
        index: Index,
        granted: frozenset[str] | None,
        caller: Identity | None,
        read_only: bool,
        people: Mapping[str, People] | None = None,
    ) -> None:
        """With no `caller`, it shows nothing of a service that has access rules."""
        self._caller = caller
        self.read_only = read_only
        """Whether the caller has asked for only the tools that declare `readOnlyHint`."""
        self._index = index
        self._services = services
        self.granted = granted
        """None is all of them."""
        self.people = people if caller else None
        """By name, the services with personal logins. Each is given as the caller sees it."""
        self.open_apps: Sequence[frozenset[str]] | None = None
        """For a client that hosts MCP Apps: the services whose apps it may have open, the likeliest first."""

    def __iter__(self) -> Iterator[Service]:
        """As they are now, whatever happens while they are gone through."""
        names = self._services.keys() if self.granted is None else self.granted & self._services.keys()
        services = [self._services[name] for name in sorted(names)]
        return iter([self._own(each) for each in services] if self.people else services)

    def get(self, name: str) -> Service | None:
        service = self._services.get(name) if self.granted is None or name in self.granted else None
        return self._own(service) if self.people and service else service

    def _own(self, service: Service) -> Service:
        people = self.people.get(service.name) if self.people else None
        return people.seen_by(self._caller.username) if people and self._caller else service

    def personal(self) -> list[PersonalService]:
        services = map(self.get, self.people or ())
        return [each for each in services if isinstance(each, PersonalService)]

    async def read_own_catalogues(self, for_a_list: bool = False) -> None:
        """Waits a bounded time for the catalogues that the caller's own logins read."""
        for each in self.personal():
            await each.backend.logins.await_first_list()
        await asyncio.gather(*(each.await_catalogue(for_a_list) for each in self.personal()))

    def listing(self, service: Service) -> Listing:
        """What this caller is shown of a service. Every list and suggestion comes from here."""
        ruled = service.rules and not (isinstance(service, PersonalService) and service.offers_login)
        listing = service.policy.listing_for(self._caller) if ruled else service.listing
        listing = listing.for_models() if self.open_apps is None else listing
        return listing.read_only if self.read_only else listing

    def contested(self, service: Service, kind: ListKind) -> frozenset[str]:
        """The URIs that are qualified in this list, since they could also mean a neighbour's."""
        if not (service.listing.pages if kind is TOOLS else kind is not PROMPTS and service.listing.of(kind)):
            return frozenset()
        personal = tuple((each.name, each.marks) for each in self.personal())
        return self._index.contested(self.granted, personal).get(service.name, frozenset())

    @property
    def scheme_claims(self) -> MutableMapping[str, str]:
        return self._index.scheme_claims

    def may_call(self, service: Service, key: str) -> bool:
        """Whether some rule could allow the tool that its server names `key`, and no filter withholds it."""
        if service.rules and not all(service.policy.covering(self._caller, TOOLS, key)):
            return False
        catalogue = service.backend.snapshot().catalogue
        if not catalogue or key not in catalogue.of(TOOLS):
            return True
        return key in (service.listing.read_only if self.read_only else service.listing).tool_keys

    def may_read(self, service: Service, uri: str) -> bool:
        return not service.rules or service.policy.allows_outright(self._caller, RESOURCES, uri)

    def _having(self, *marks: Mark, granted_only: bool = True) -> list[Service]:
        index, granted = self._index, self.granted if granted_only else None
        found = {service for mark in marks for service in index.having(mark)}
        if self.people:
            found = {each for each in found if each.name not in self.people}
            found.update(each for each in self.personal() if not each.marks.isdisjoint(marks))
        return sorted((it for it in found if granted is None or it.name in granted), key=_BY_NAME)

    def resolve(self, kind: ListKind, name: str) -> tuple[Service, str]:
        """The service that has a tool or prompt, and its own name for it."""
        prefix, underscore, rest = name.partition("_")
        service = self.get(prefix) if underscore else None
        if not service and prefix.endswith("-"):
            service = next((each for each in self if prefix_of(each.name) == prefix), None)
        if not service:
            return self._bare(kind, name)
        if own := service.listing.names(kind).get(name):
            return service, own
        if rest.startswith("_") and rest[1:] in service.listing.of(kind):
            return service, rest[1:]
        if name in service.listing.of(kind):
            return self._bare(kind, name)
        raise self._not_found(kind, name, [service], rest.removeprefix("_"))

    def resolve_for_app(self, name: str) -> tuple[Service, str] | None:
        """The tool that an app means by a name which `resolve` has refused, if only one app can mean it."""
        having = self._having((APP_TOOL, name))
        for names in self.open_apps or ():
            if opened := [service for service in having if service.name in names]:
                return (opened[0], opened[0].listing.names_for_apps[name]) if len(opened) == 1 else None
        if self.open_apps is None or len(having) != 1 or self.get(name.partition("_")[0]):
            return None
        # No model is shown such a name, so the call is an app's.
        own = having[0].listing.names_for_apps[name]
        return None if name in having[0].listing.for_models().of(TOOLS) else (having[0], own)

    def _bare(self, kind: ListKind, name: str) -> tuple[Service, str]:
        """A service that hides the name keeps it from meaning another's, but no refusal mentions that."""
        everyone, unknown = self._having((kind, name)), self._having(UNKNOWN_TOOLS)
        if len(everyone) == 1 and not unknown and name in everyone[0].listing.of(kind):
            return everyone[0], name
        having = [service for service in everyone if not self._hides(service, kind, name)]
        serving = [service for service in having if name in service.listing.of(kind)]
        candidates = (
            listed
            for service in serving
            if name in self.listing(service).of(kind)
            for listed in listed_names(service.name, [name])
        )
        if len(having) > 1:
            raise Unresolved("Ambiguous", f"Several services have {name!r}. Use its full name.", candidates)
        if unknown:
            message = (
                f"{name[:200]!r} is not a listed name, and the catalogue of {unknown[0].name} is not known, "
                "so it could mean several things. Use a full name from the list."
            )
            raise Unresolved("Ambiguous" if having else "NotFound", message, candidates)
        if not serving:
            raise self._not_found(kind, name, having or list(self), name)
        message = f"{name!r} is not a listed name. Use a full name from the list."
        raise Unresolved("NotFound", message, candidates)

    def _hides(self, service: Service, kind: ListKind, name: str) -> bool:
        """Whether no rule of `spec.access` could allow this caller the tool, prompt or URI."""
        if not service.rules:
            return False
        entry = service.listing.of(kind).get(name)
        return not all(service.policy.covering(self._caller, kind, entry.key if entry else name))

    def _not_found(self, kind: ListKind, name: str, among: Sequence[Service], own: str) -> Unresolved:
        if kind is TOOLS and len(among) == 1 and own in among[0].drifted:
            message = f"The tool {name!r} is new or has changed since it was pinned. It is withheld for now."
            return Unresolved("ToolDrifted", message)
        pairs = (pair for service in among for pair in self.listing(service).names(kind).items())
        listed: dict[str, list[str]] = {}
        for full, short in islice(pairs, _COMPARED):
            listed.setdefault(short[:_COMPARED_LENGTH], []).append(full if self.prefixed else short)
        close = (full for short in _close_to(own, listed) for full in listed[short])
        down = among[0] if len(among) == 1 and not among[0].health.ready else None
        what = kind.field.removesuffix("s")
        message = f"There is no {what} {name[:200]!r}. Nothing was run."
        if len(among) == 1 and isinstance(only := among[0], PersonalService):
            down = only if not only.has_own_catalogue or own == LOGIN_TOOL else None
            if not only.backend.credentials:
                message += f" To see your own, run {login_command(*only.desired.key)}."
        return Unresolved("NotFound", message, close, down)

    def resolve_uri(self, uri: str, guess: bool = True) -> tuple[Service, str]:
        """The service of a resource's URI or of a template's text, and the server's own spelling of it.

        With `guess`, a URI that nothing accounts for goes to the only service that has resources.
        """
        own, named = uris.split(uri)
        if named:
            if service := self.get(named):
                return service, own
            raise Unresolved("NotFound", f"No service lists the resource {uri[:200]!r}.")
        possible = having = self._listing_uri(uri)
        if not having and self.needs_claim(uri):
            if (claimant := self.scheme_claims.get(uris.scheme_of(uri), "")) in self._services:
                possible = [service] if (service := self.get(claimant)) else []
            elif guess:
                possible = self._having(ANY_RESOURCE, UNKNOWN_TOOLS)  # An unknown catalogue may have it too.
        if len(possible) == 1:
            return possible[0], uri
        shown = [service for service in possible if not self._hides(service, RESOURCES, uri)]
        endpoints = (mcp_path(it.namespace, it.name) for it in shown or self._having(ANY_RESOURCE))
        advice = f"Add {uris.qualified('', 'NAME')} to it, or use a service's endpoint."
        if having and len(shown) > 1:
            raise Unresolved("Ambiguous", f"Several services have {uri[:200]!r}. {advice}", endpoints)
        if having and shown:
            raise Unresolved("NotFound", f"{uri[:200]!r} does not name its service. {advice}", endpoints)
        raise Unresolved("NotFound", f"No service lists the resource {uri[:200]!r}. {advice}", endpoints)

    def needs_claim(self, uri: str) -> bool:
        """Whether the URI names no service, and none of the agent's services lists it, granted or not."""
        return not (uris.split(uri)[1] or self._listing_uri(uri, granted_only=False))

    def _listing_uri(self, uri: str, granted_only: bool = True) -> list[Service]:
        """The services that list the URI, name it as a tool's page, or have a template for it."""
        listing = self._having((RESOURCES, uri), (TEMPLATES, uri), granted_only=granted_only)
        heads = [uri[:length] for length in range(min(len(uri), HEAD_LENGTH) + 1)]
        likely = self._having(*((TEMPLATE_HEAD, head) for head in heads), granted_only=granted_only)
        matching = (it for it in likely if _may_match(it, uri, heads, _MATCHING_WORK // len(likely)))
        return sorted({*listing, *islice(matching, MAX_CANDIDATES)}, key=_BY_NAME)


class SingleService(Directory):
    """One service's endpoint, under its own names."""

    __slots__ = ("_service",)
    prefixed = False

    def __init__(
        self, service: Service, caller: Identity, read_only: bool, people: Mapping[str, People] | None = None
    ) -> None:
        super().__init__(
            {service.name: service}, Index(), frozenset([service.name]), caller, read_only, people
        )
        self._service = service

    @property
    def service(self) -> Service:
        return self._own(self._service) if self.people else self._service

    def resolve(self, kind: ListKind, name: str) -> tuple[Service, str]:
        if name not in self.service.listing.of(kind):
            raise self._not_found(kind, name, [self.service], name)
        return self.service, name

    def resolve_for_app(self, name: str) -> tuple[Service, str] | None:
        own = self.service.listing.names_for_apps.get(name)
        return (self.service, own) if own else None

    def resolve_uri(self, uri: str, guess: bool = True) -> tuple[Service, str]:
        return self.service, uri

    def needs_claim(self, uri: str) -> bool:
        return False


def _close_to(name: str, names: Iterable[str]) -> list[str]:
    """difflib is slow, so it sees only those that share the most pairs of letters."""
    name = name[:_COMPARED_LENGTH]
    pairs = {name[at : at + 2] for at in range(len(name) - 1)}

    def likeness(other: str) -> float:
        return sum(map(other.__contains__, pairs)) / (len(name) + len(other))

    return get_close_matches(name, nlargest(_COMPARED_CLOSELY, names, key=likeness), n=5)


def _may_match(service: Service, uri: str, heads: Iterable[str], work: int) -> bool:
    """Also true when there are too many templates to tell, so that a URI never falls to a neighbour."""
    templates = service.listing.templates
    for text in (text for head in heads for text in templates.get(head, ())):
        if work < 0:
            return True
        work -= 4
        if uri.startswith(text.partition("{")[0]):
            work -= 50 + len(text) + len(uri)
            if (match := _matcher(text)) and match(uri) is not None:
                return True
    return False


@lru_cache(maxsize=1024)
def _matcher(text: str) -> Callable[[str], object] | None:
    from mcp.shared.uri_template import UriTemplate  # A bridge has one service, so it never gets here.

    try:
        return UriTemplate.parse(text).match
    except ValueError:
        return None
