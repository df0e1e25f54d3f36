"""An operator with only --oidc-issuer. Clients register with oidc-provider, and bring its JWTs."""

import asyncio
from functools import partial

from tests.signin.browser import sign_in
from tests.signin.clients import Laptop, fastmcp_client, files_server, typescript


async def test_each_client_signs_in_at_the_issuer(start_operator, spare_namespace, open_issuer, tmp_path):
    operator = start_operator("--oidc-issuer", open_issuer.url)
    url = operator.endpoint(spare_namespace)
    spare_namespace.grant({"kind": "Group", "name": "oidc:eng"})
    async with files_server() as files:
        spare_namespace.apply("files", files.spec)
        await asyncio.to_thread(spare_namespace.wait, "files")

        assert sorted((await typescript("2", url, "ann.eng"))["tools"]) == ["files_erase", "files_read"]
        async with fastmcp_client(url, partial(sign_in, person="bob.eng")) as client:
            assert (await client.call_tool("files_read")).content[0].text == "read ran"

        eve = Laptop(tmp_path, url, "eve.sales")
        assert "oidc:eve.sales may not" in await eve.run("tools", signs_in=True, status=1)
        assert "Signed out" in await eve.run("signout")
        assert eve.files == []
