import re
from collections import Counter

from tests.support.tools import ROOT


def test_no_class_name_has_two_meanings():
    sources = (path.read_text() for path in (ROOT / "operator").rglob("*.py"))
    names = Counter(name for source in sources for name in re.findall(r"(?m)^class (\w+)", source))
    assert len(names) > 100 and [name for name, count in names.items() if count > 1] == []
