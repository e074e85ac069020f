"""Keys are hidden, and code that only looks like one is not."""

import pytest

from reflexion_graph._util.redaction import redact


@pytest.mark.parametrize(
    "code",
    ["Column(Integer, primary_key=True)", "f(sort_key=len, pad_token=self.pad)", "cache_key=1"],
)
def test_an_argument_in_code_is_kept(code):
    assert redact(code) == code


@pytest.mark.parametrize(
    "text", ["/v1?key={}&a=b", "/v1?a=b&access_token={}", "--api-key={}9 -v", "api_key=1{}"]
)
def test_a_key_in_an_address_or_an_option_is_hidden(text):
    assert "[hidden]" in redact(text.format("abcdef")) and "abc" not in redact(
        text.format("abcdef")
    )
