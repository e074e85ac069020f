"""Keys are hidden, and code that only looks like one is not."""

import pytest

from reflexion_graph._util.redaction import keys_in, redact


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


@pytest.mark.parametrize("name", ["apikey", "apiKey", "accessToken", "API_KEY", "Token"])
def test_a_key_in_an_address_is_hidden_in_any_letter_case(name):
    assert redact(f"/v1?{name}=abcdef&monkey=gibbon") == f"/v1?{name}=[hidden]&monkey=gibbon"


@pytest.mark.parametrize(
    ("line", "keys"),
    [
        ("API_KEY: swordfish", ["swordfish"]),
        ("export  API_KEY\t=\tswordfish", ["swordfish"]),
        ("API_KEY=`swordfish`", ["swordfish"]),
        ("DB_PASSWORD=my old swordfish # staging", ["my old swordfish"]),
        ("API_KEY=swordfish DEBUG=1", ["swordfish"]),
        (r'API_KEY="sw\"ordfish"', [r"sw\"ordfish"]),
        ("API_KEY= # fill this in", []),
        ("API_KEY=\nNAME=warehouse", []),
    ],
)
def test_a_setting_is_read_to_the_end_of_its_value(tmp_path, line, keys):
    (tmp_path / ".env").write_text(f"{line}\n")
    assert keys_in(tmp_path) == keys
