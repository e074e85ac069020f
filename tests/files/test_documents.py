import pytest

from reflexion_graph.errors import InputError
from reflexion_graph.files.documents import read_document


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "rate: 1e-6\nnames: [a, 'b, ]']\n"),
        ("a.yaml", "---\nrate: 1e-6\nnames: [a, 'b, ]']\n---\n"),
        ("a.yaml", "rate:\xa01e-6\nnames:\n\xa0\xa0-\xa0a\n\xa0\xa0-\xa0b, ]\n"),
        ("a.yaml", "<<: &base {rate: 1e-6}\nnames: [a, 'b, ]']\n"),
        ("a.txt", "{rate: 1e-6, names: [a, 'b, ]']}"),
        ("a.txt", '{\n\t"rate": 1e-6, "names": ["a", "b, ]"]}'),
        ("a.JSON", '{"rate": 1e-6, "names": ["a", "b, ]"]}'),
    ],
)
def test_forms_of_one_document(saved, name, text):
    assert read_document(saved(name, text)) == {"rate": 1e-6, "names": ["a", "b, ]"]}


def test_yaml_guesses_no_booleans_dates_or_bases(saved):
    path = saved("a.yaml", "- [no, on, 2024-01-02, 12:30, 010, 10, 1_000, -.5, true, ~]")
    assert read_document(path) == [
        ["no", "on", "2024-01-02", "12:30", "010", 10, 1000, -0.5, True, None]
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "# nothing\n", "a.yaml: The file is empty"),
        ("a.yaml", "a: 1\nb: 2\na: 3", "line 3: The key 'a' is given twice"),
        ("a.yaml", "a: 1\nb: Do this: now", "line 2: .* in single quotes"),
        ("a.yaml", "a:\n\t- 1", "line 2: .* not tabs"),
        ("a.yaml", "a: 1\nb: 'open\nc: 2\n", "line 2: Invalid YAML"),
        ("a.yaml", "a: 1\n---\nb: 2", "line 3: A second document"),
        ("a.yaml", "a: 1\nb: \x1b", "line 2: .* 0x1b"),
        ("a.yaml", "a: !!python/name:os.getcwd ''", "line 1: Invalid YAML"),
        ("a.yaml", "a: !!int x", "Invalid YAML"),
        ("a.yaml", "a: &a [*a]", "line 1: It is nested more"),
        ("a.json", '{"a": 1,\n "b" 2}', "line 2: Invalid JSON at column 6"),
        ("a.json", '{"a": 1, "a": 2}', "'a' is given twice"),
        ("a.json", "{'a': 1}", "straight double quotes"),
        ("a.json", '{"a": [1', "line 1: Invalid JSON at column 9"),
        ("a.json", '{"a": 1,\n"b": 2,}', "line 2: .* trailing comma"),
        ("a.yaml", "- Is short\n- Has no # headings", "line 2: YAML drops the ' #' after 'Has no'"),
        ("a.json", "1" * 5000, "digits"),
    ],
)
def test_faults_name_the_line_and_the_cause(saved, name, text, message):
    with pytest.raises(InputError, match=message):
        read_document(saved(name, text))
