"""The quick look for links in a result."""

from msgspec import Raw

from mcpfleet.gateway.pipeline.links import may_have_links


def test_a_link_is_found_wherever_it_stands_in_a_large_result():
    def result(before, key):
        return {"content": Raw(b"[%b{%b:1}%b]" % (b" " * before, key, b" " * 300_000))}

    for before in (0, *range((1 << 16) - 10, (1 << 16) + 2), 1 << 20):
        assert may_have_links(result(before, b'"uri"'))
        assert not may_have_links(result(before, b'"url"'))
