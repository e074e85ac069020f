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
    ("text", "shown"),
    [
        ("assert 'zqa40Ab3dEf6...2nOp5qRs8tUv1' == 'x'", "assert '[hidden]...[hidden]' == 'x'"),
        ("key=zqa40Ab3dEf6hI\n[... 60 characters cut", "key=[hidden]\n[... 60 characters cut"),
        ("the database password of version 20240101", "the database password of version 20240101"),
    ],
)
def test_a_piece_of_a_key_is_hidden_unless_it_is_a_plain_word(text, shown):
    assert redact(text, ["zqa40Ab3dEf6hIj9kLm2nOp5qRs8tUv1", "database-password-1"]) == shown


@pytest.mark.parametrize(
    ("line", "keys"),
    [
        ("API_KEY: swordfish", ["swordfish"]),
        ("export  API_KEY\t=\tswordfish", ["swordfish"]),
        ("API_KEY=`swordfish`", ["swordfish"]),
        ("DB_PASSWORD=my old swordfish # staging", ["my old swordfish"]),
        ("API_KEY=swordfish DEBUG=1", ["swordfish"]),
        (r'API_KEY="sw\"ordfish"', [r"sw\"ordfish"]),
        ('API_KEY="sword\nfish"\nNAME="shop"', ["sword\nfish"]),
        ("SECRET_KEY_BASE=swordfish\nAPI_KEY_2=swordfish\nKEY_NAME=shopfront", ["swordfish"]),
        ("TOKEN=swordfish\nMAX_TOKENS=1000000", ["swordfish"]),
        ("API_KEY= # fill this in", []),
        ("API_KEY=\nNAME=warehouse", []),
    ],
)
def test_a_setting_is_read_to_the_end_of_its_value(tmp_path, line, keys):
    (tmp_path / ".env").write_text(f"{line}\n")
    assert keys_in(tmp_path) == keys
