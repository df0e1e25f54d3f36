"""Tokens and grants, as a real API server judges them."""

import asyncio
import time
from contextlib import suppress

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

from mcpfleet.auth.callers.kubernetes import KubernetesAccess
from mcpfleet.auth.callers.reviews import ReviewPolicy
from mcpfleet.auth.callers.tokens import TokenAuthenticator
from mcpfleet.gateway.ports import Refused
from mcpfleet.kube.client import Kube
from mcpfleet.kube.refreshing_cache import OUTAGE_GRACE
from mcpfleet.observability.metrics import ACCESS_REVIEWS
from tests.app.test_confined import charts_token
from tests.controller.cable import Cable
from tests.support.waiting import eventually_async

FEW = frozenset(["maps", "weather"])
THOUSAND = FEW | {f"service-{number}" for number in range(998)}


def access_through(kube, **policy):
    ready = asyncio.Event()
    ready.set()
    return KubernetesAccess(kube, ReviewPolicy(**policy), ready)


@pytest.fixture
def access(kube):
    return access_through(kube)


def asked(kind):
    return sum(ACCESS_REVIEWS.labels(kind, it)._value.get() for it in ("allowed", "denied", "error"))


async def status_of(work):
    try:
        await work
    except Refused as refusal:
        return refusal.status
    return 200


async def allowed(access, token, namespace, names=FEW, right="call"):
    return await access.permitted(await access.authenticate(token), right, str(namespace), names)


def signed_elsewhere(token, number=0, **headers):
    """As another cluster would issue it."""
    claims = jwt.decode(token, options={"verify_signature": False}) | {"jti": str(number)}
    key = jwt.PyJWK(ECAlgorithm.to_jwk(ec.generate_private_key(ec.SECP256R1()), as_dict=True))
    return jwt.encode(claims, key, "ES256", headers)


async def test_only_a_live_token_for_our_audience_is_taken(access, cluster, namespace):
    account, removed = namespace.account(), namespace.account()
    token, orphan = namespace.token(account), namespace.token(removed)
    namespace.kubectl("delete", "serviceaccount", removed["name"])
    caller = await access.authenticate(token)
    assert caller.username == f"system:serviceaccount:{namespace}:{account['name']}"
    assert f"system:serviceaccounts:{namespace}" in caller.groups

    wrong = {
        "empty": "",
        "no token at all": "a.b.\udcff",
        "cut short": token[:-4],
        "the administrator's": cluster.plane.token,
        "for the API server": namespace.token(account, audience=None),
        "for another audience": namespace.token(account, audience="vault"),
        "of a deleted account": orphan,
        "of another cluster": signed_elsewhere(token, kid="theirs"),
    }
    assert {it: await status_of(access.authenticate(wrong[it])) for it in wrong} == dict.fromkeys(wrong, 401)


async def test_a_token_ends_when_it_expires_even_if_it_is_cached(kube, namespace):
    token, now = namespace.caller(), time.time()
    tokens = TokenAuthenticator(kube, ReviewPolicy(wall_clock=lambda: now))
    await tokens.holder(token)
    assert tokens.known(token)
    now += 2 * 86400
    assert not tokens.known(token)


async def test_rbac_decides_for_a_namespace_or_for_named_services(access, namespace, new_namespace):
    whole, narrow, reader = namespace.caller(), namespace.caller(["maps"]), namespace.caller(call=False)
    assert await allowed(access, whole, namespace) is None
    assert await allowed(access, whole, new_namespace()) == set()
    assert await allowed(access, whole, "", frozenset(), "list") == set()
    assert await allowed(access, narrow, namespace) == {"maps"}
    assert await allowed(access, narrow, namespace, frozenset(["weather"])) == set()
    assert await allowed(access, reader, namespace) == set()
    assert await allowed(access, reader, namespace, right="get") is None


async def test_a_revocation_bites_once_the_ttl_has_passed(kube, namespace):
    access, account = access_through(kube, ttl=0.5), namespace.account()
    binding, token = namespace.grant(account), namespace.token(account)
    assert await allowed(access, token, namespace) is None
    namespace.revoke(binding)
    await eventually_async(lambda: not namespace.cluster.allows(account, "list", namespace.name))
    await asyncio.sleep(0.5)  # The stated bound is what is under test.
    assert await allowed(access, token, namespace) == set()

    namespace.grant(account, ["maps"])
    await eventually_async(lambda: allowed(access, token, namespace))


async def test_the_charts_rights_let_it_check_that_a_denial_is_a_revocation(namespace):
    answers, account = [], namespace.account()

    class Recording(Kube):
        async def text(self, path):
            answers.append(await super().text(path))

    async def revoked():
        return await allowed(access, token, namespace) == set()

    kubeconfig = namespace.kubeconfig(charts_token(namespace, namespace))
    binding, token = namespace.grant(account), namespace.token(account)
    async with Recording(str(kubeconfig)) as kube:
        access = access_through(kube, ttl=0.1)
        assert await allowed(access, token, namespace) is None
        namespace.revoke(binding)
        await eventually_async(revoked)
    assert set(answers) == {"ok"}


async def test_a_crowd_of_one_callers_requests_asks_once(access, namespace):
    token, before = namespace.caller(), (asked("TokenReview"), asked("SubjectAccessReview"))
    assert (
        await asyncio.gather(*(allowed(access, token, namespace, THOUSAND) for _ in range(200)))
        == [None] * 200
    )
    assert (asked("TokenReview"), asked("SubjectAccessReview")) == (before[0] + 1, before[1] + 1)


async def test_a_thousand_services_take_a_few_reviews(access, namespace, new_namespace):
    stranger, narrow = new_namespace().caller(), namespace.caller(["maps"])
    before = asked("SubjectAccessReview")
    assert await allowed(access, stranger, namespace, THOUSAND) == set()
    assert await allowed(access, narrow, namespace, THOUSAND) == {"maps"}
    assert asked("SubjectAccessReview") - before == 4


async def test_many_bad_tokens_reach_the_api_server_seldom_and_lock_nobody_out(access, namespace):
    token, before, began = namespace.caller(), asked("TokenReview"), time.monotonic()
    our_key = jwt.get_unverified_header(token)["kid"]
    bad = [f"junk-{number}" for number in range(300)]
    bad += [signed_elsewhere(token, number, kid=our_key) for number in range(300)]
    assert set(await asyncio.gather(*(status_of(access.authenticate(it)) for it in bad))) == {401}
    assert asked("TokenReview") == before

    bad = [signed_elsewhere(token, number, kid="theirs") for number in range(300)]
    assert set(await asyncio.gather(*(status_of(access.authenticate(it)) for it in bad))) == {401, 429}
    assert asked("TokenReview") - before <= 20 + 5 * (time.monotonic() - began)
    assert await allowed(access, token, namespace) is None


async def test_a_caller_that_asks_too_much_uses_up_only_its_own_budget(kube, namespace):
    access, neighbour = access_through(kube, per_second=0.01, burst=5), namespace.caller()

    async def sweep(token):
        await access.authenticate(token)
        return [await status_of(allowed(access, token, f"agent-{n}", frozenset())) for n in range(20)]

    assert await sweep(namespace.caller()) == [200] * 5 + [429] * 15
    assert await allowed(access, neighbour, namespace) is None
    more = [status for _ in range(5) for status in await sweep(namespace.caller())]
    assert more.count(200) == 4 * 5 - 6  # More accounts do not raise the namespace's budget.


async def test_while_the_api_server_is_down_only_known_callers_go_on(cluster, namespace):
    known, unknown, now = namespace.caller(), namespace.caller(), 0
    with Cable(cluster) as cable:
        async with Kube(str(cable.kubeconfig(namespace))) as kube:
            access = access_through(kube, clock=lambda: now)
            assert await allowed(access, known, namespace) is None
            cable.flowing.clear()
            kube.prompt_timeout, now = 0.1, OUTAGE_GRACE - 1
            assert await allowed(access, known, namespace) is None
            assert await status_of(allowed(access, known, "elsewhere")) == 503
            assert await status_of(access.authenticate(unknown)) == 503
            newcomer = access_through(kube)  # It has not read the cluster's keys.
            crowd = (status_of(newcomer.authenticate(unknown)) for _ in range(50))
            assert set(await asyncio.gather(*crowd)) == {503}
            assert (await access.lends((namespace.name, "maps"), "borrower"))[0] is None

            async def shut_out():
                return await status_of(access.authenticate(known)) == 503

            async def let_in():
                with suppress(Refused):
                    return await allowed(access, unknown, namespace) is None

            now += 1
            await eventually_async(shut_out)
            kube.prompt_timeout = 5
            cable.flowing.set()
            await eventually_async(let_in)


async def test_a_replica_that_is_starting_makes_callers_wait(kube, namespace):
    ready = asyncio.Event()
    waiting = asyncio.create_task(
        KubernetesAccess(kube, ReviewPolicy(), ready).authenticate(namespace.caller())
    )
    assert not (await asyncio.wait([waiting], timeout=0.2))[0]
    ready.set()
    assert (await waiting).username.startswith("system:serviceaccount:")
