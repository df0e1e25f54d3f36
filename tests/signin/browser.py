"""A person at a browser, who fills in the gateway's and the issuer's forms."""

import html
import re

import httpx2
from yarl import URL


def form_of(page):
    return html.unescape(re.search(r'name="request" value="([^"]+)"', page.text)[1])


class Browser:
    def __init__(self, person, route=str):
        """`route` may send a request to another replica than its URL names."""
        self.person = person
        self.route = route
        self.http = httpx2.AsyncClient(trust_env=False, timeout=60, verify=False)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.http.aclose()

    async def send(self, url, form=None, **options):
        return await self.http.request("POST" if form else "GET", self.route(url), data=form, **options)

    async def follow(self, url, until="/callback", action="allow"):
        """Goes on until a redirect to the path `until`, and returns that URL without visiting it."""
        page = await self.send(url)
        while True:
            if page.is_redirect:
                url = URL(str(page.url)).join(URL(page.headers["Location"], encoded=True))
                if url.path == until:
                    return url
                page = await self.send(url)
            elif prompt := re.search(r'name="prompt" value="(\w+)"', page.text):
                page = await self.send(
                    page.url, {"prompt": prompt[1], "login": self.person, "password": "any"}
                )
            else:
                assert 'name="request"' in page.text, page.text
                page = await self.send(
                    page.url.join("/oauth/consent"), {"request": form_of(page), "action": action}
                )


async def sign_in(url, person):
    """Follows a client's link to the end, where the client's own listener takes the answer."""
    async with Browser(person) as browser:
        assert (await browser.send(await browser.follow(url))).status_code == 200
