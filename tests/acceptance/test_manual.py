"""The links between the Markdown files: each resolves, and the README leads to every page."""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


@cache
def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """The anchors that GitHub gives to a page's headings."""
    tokens, seen = parse(page), Counter()
    for position, token in enumerate(tokens):
        if token.type == "heading_open":
            text = "".join(child.content for child in tokens[position + 1].children)
            slug = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def links(page):
    """Each relative link or image of a page, as its text, its file and its anchor."""
    for token in parse(page):
        for child in token.children or ():
            link = child.attrGet("href") or child.attrGet("src")
            if link and not (url := urlsplit(link)).scheme:
                yield link, (page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment


def broken_links(page):
    return [
        link
        for link, target, anchor in links(page)
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target))
    ]


def test_every_relative_link_and_anchor_resolves():
    assert {str(page.relative_to(ROOT)): broken for page in PAGES if (broken := broken_links(page))} == {}


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {README} - {target for _, target, _ in links(README)} == set()


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `tool's` name\n\n[a](#a-tools-name) [b](page.md#code) ![c](gone.png) [d](https://example.com)\n\n"
        "| e |\n|---|\n| [f](gone.md) |\n\n```\n# code\n[g](code.md)\n```\n"
    )
    assert broken_links(page) == ["page.md#code", "gone.png", "gone.md"]
