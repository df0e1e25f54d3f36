"""The pages that a person sees while signing in. They load nothing and run no script."""

from html import escape

from mcpfleet.net.http_request import Response

CONSENT_PATH = "/oauth/consent"
_HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
_STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
main { max-width: 32rem; margin: 12vh auto; padding: 0 1.5rem; overflow-wrap: anywhere }
h1 { font-size: 1.4rem; line-height: 1.3 }
dl { border: 1px solid #8886; border-radius: .5rem; padding: .25rem 1rem 1rem }
dt { margin-top: .75rem; font-size: .875rem }
dd { margin: 0; font-weight: 600 }
button { font: inherit; padding: .5rem 1.5rem; margin-right: .5rem; border-radius: .4rem; cursor: pointer;
  border: 1px solid #888; background: none }
button[value=allow] { background: #1f5fd0; border-color: #1f5fd0; color: #fff }
"""


def consent_page(name: str, publisher: str | None, destination: str, gateway: str, form: str) -> Response:
    """`publisher` is the host of the client's metadata document. A name is only the client's own claim."""
    facts = {
        "The application calls itself": name or "(no name)",
        "It is published by": publisher,
        "Your sign-in will be handed to": destination,
        "It can then use the tools that you may use at": gateway,
    }
    rows = "".join(f"<dt>{term}</dt><dd>{escape(value)}</dd>" for term, value in facts.items() if value)
    return _page(
        "Let this application call tools as you?",
        f"<dl>{rows}</dl><p>Allow it only if you have just started this sign-in yourself.</p>"
        f'<form method="post" action="{CONSENT_PATH}">'
        f'<input type="hidden" name="request" value="{escape(form)}">'
        '<button type="submit" name="action" value="allow">Allow</button>'
        '<button type="submit" name="action" value="deny">Deny</button></form>',
    )


def error_page(status: int, message: str) -> Response:
    return _page("You could not be signed in", f"<p>{escape(message)}</p>", status)


def redirect(url: str) -> Response:
    headers = {"Location": url, "Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}
    return Response(status=303, headers=headers)


def _page(title: str, content: str, status: int = 200) -> Response:
    page = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title} - mcpfleet</title><style>{_STYLE}</style>"
        f"<main><h1>{title}</h1>{content}</main></html>"
    )
    return Response(page.encode(errors="replace"), status, _HEADERS)
