import re

import pytest

from pycondor.classad import lazy_re


def test_a_pattern_matches_with_its_flags():
    pattern = lazy_re.compile(r"a(b+)", re.IGNORECASE)
    assert [pattern.fullmatch(text)[1] for text in ("ABB", "ab")] == ["BB", "b"]


def test_a_pattern_is_compiled_only_when_it_is_used():
    pattern = lazy_re.compile("(")
    with pytest.raises(re.error):
        pattern.search("")
