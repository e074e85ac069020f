"""The grammar that a server is asked to enforce."""

from types import SimpleNamespace

from reflexion_graph.actors.editor.grammar import enforced

SERVED = SimpleNamespace(provider="vllm", extra_body={"top_k": 5})
TEXT, SHOWN = 'a = "x"\nb()\nhidden()\nb()\n', {"m.py": 'a = "x"\nb()\n[...]'}


def options(model=SERVED, shown=SHOWN, form="edit_blocks", retry=False):
    return enforced(model, shown, lambda path: TEXT, form, retry)


def test_a_search_starts_at_a_unique_line_and_ends_before_a_gap():
    body = options()["extra_body"]
    rules = body["grammar"].split("\n")
    assert r'f0-0 ::= "a = \"x\"\n" f0-1?' in rules and r'f0-1 ::= "b()\n"' in rules
    assert r'SEARCH\n" (f0-0) "=======' in body["grammar"]
    assert (body["top_k"], body["structured_outputs"]) == (5, {"grammar": body["grammar"]})


def test_giving_up_is_possible_only_on_a_retry():
    bodies = [options()["extra_body"], options(retry=True)["extra_body"]]
    assert ["| give-up" in body["grammar"] for body in bodies] == [False, True]


def test_short_files_are_written_whole_and_only_to_the_paths_shown():
    rules = options(shown={"m.py": TEXT}, form="edit_whole")["extra_body"]["grammar"].split("\n")
    assert rules[0] == r'root ::= sentence ("\n" edit){1,1}'
    assert r'edit ::= "m.py\n" fence text+ "```\n"' in rules


def test_a_reply_cannot_be_steered_into_deleting_a_file():
    assert "DELETE" not in options(retry=True)["extra_body"]["grammar"]


def test_a_quoted_line_settles_the_search_and_must_be_unique():
    grammar = options(form="edit_line")["extra_body"]["grammar"]
    assert r'edit ::= "a = \"x\"`. It should be `" ' in grammar and "b()" not in grammar
    assert r'm.py\n```\n<<<<<<< SEARCH\na = \"x\"\n=======\n" line ">>>' in grammar
    assert options(shown={"m.py": "b()"}, form="edit_line") == {}


def test_a_backslash_before_an_f_is_no_form_feed():
    shown = {"m.py": 'a = "\\frac" \f'}
    body = enforced(SERVED, shown, shown.get, "edit_blocks", False)["extra_body"]
    assert r'f0-0 ::= "a = \"\\frac\" \u000c\n"' in body["grammar"]


def test_other_providers_and_files_with_fences_get_no_grammar():
    assert options(SimpleNamespace()) == options(shown={"a.md": "Run:\n```\nx\n```"}) == {}
