"""The recipes of docs/guides/frameworks.md, with a token that is replaced while each client is connected."""

import os
import re
import subprocess
import sys
import textwrap
import time

import fastmcp
import jwt
import pytest

from mcpfleet.sdk.auth import TokenFileAuth
from tests.sdk.scripted import text
from tests.support.tools import ROOT, frameworks


def test_each_recipe_sends_the_new_token(operator, namespace, serve, tmp_path):
    serve("weather", "now").replies["now"] = text("Sunny")
    serve("other", "tool")
    old, new = namespace.caller(["other"]), namespace.caller()  # Only the new one may call the weather.
    start, *recipes = re.findall(
        r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/guides/frameworks.md").read_text()
    )
    program = re.sub('url = ".*"', f"url = {operator.endpoint(namespace)!r}", start)
    program += "import sys\nprint('aiohttp' in sys.modules, 'pydantic' in sys.modules)\n"
    for recipe in recipes:
        rotating, connections = re.subn(
            r"(?m)^async with .*\n", rf"\g<0>    auth.path.write_text({new!r})\n", recipe
        )
        assert connections == 1
        program += f"auth.path.write_text({old!r})\n{rotating}"

    env = os.environ | {"MCPFLEET_TOKEN_FILE": str(tmp_path / "token")}
    env["PYTHONPATH"] = os.pathsep.join(map(str, [frameworks(), ROOT / "operator"]))
    script = f"import asyncio\nasync def main():\n{textwrap.indent(program, '    ')}\nasyncio.run(main())"
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)

    assert done.stdout.splitlines() == ["False False", *["Sunny"] * 5], done.stderr


async def test_a_client_with_an_expired_token_is_told_so(operator, namespace, cluster, tmp_path):
    token = namespace.caller()
    claims = jwt.decode(token, options={"verify_signature": False}) | {"exp": int(time.time()) - 3600}
    key = jwt.Key.load((cluster.plane.folder / "accounts.key").read_text(), "ES256")
    (tmp_path / "token").write_text(jwt.encode(claims, key, "ES256", jwt.get_unverified_header(token)))
    with pytest.raises(Exception, match="token has expired"):
        async with fastmcp.Client(operator.endpoint(namespace), auth=TokenFileAuth(tmp_path / "token")):
            pass
