"""The stream of changes behind `list --watch`, `dev` and the console."""

from contextlib import aclosing
from dataclasses import replace

import pytest

from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.sdk._client.watch import ServiceWatch


async def test_a_gap_is_reported_and_no_change_in_it_is_missed(namespace, refusing):
    namespace.apply("old", {"url": refusing})
    async with (
        Kube(str(namespace.kubeconfig())) as kube,
        aclosing(ServiceWatch(kube, namespace.name).events()) as events,
    ):

        async def next_of(kind):
            return await anext(subject async for event, subject in events if event == kind)

        assert [each["metadata"]["name"] for each in await next_of("SYNC")] == ["old"]
        namespace.apply("new", {"url": refusing})
        assert (await next_of("ADDED"))["metadata"]["name"] == "new"

        login, kube.login = kube.login, replace(kube.login, server=refusing)
        await kube.close()
        assert "Cannot reach" in await next_of("LOST")
        namespace.kubectl("delete", "mcpservice", "old")
        kube.login = login

        assert "new" in [each["metadata"]["name"] for each in await next_of("SYNC")]
        assert (await next_of("DELETED"))["metadata"]["name"] == "old"


async def test_a_refusal_is_raised(namespace):
    kubeconfig = namespace.kubeconfig(namespace.token(namespace.account(), audience=None))
    async with Kube(str(kubeconfig)) as kube:
        with pytest.raises(KubeError, match="forbidden"):
            await anext(ServiceWatch(kube, namespace.name).events())
