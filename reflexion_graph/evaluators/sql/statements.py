"""Finding the query in a reply, and reading it with sqlglot."""

import json
import re
from typing import Any

from sqlglot import Dialect, TokenType, exp
from sqlglot.errors import SqlglotError

from reflexion_graph.evaluators.sql.database import QueryFailed

MAX_QUERY = 100_000
"""In characters."""

_QUERY = r"select|with|values|table"
_OTHER = (
    r"insert|update|delete|replace|merge|create|drop|alter|truncate|attach|detach|pragma|vacuum"
    r"|reindex|analyze|copy|grant|revoke|set|reset|begin|commit|rollback|call|do|explain|show|lock"
)
_LEAD = r"(?:[\s(]++|--[^\n]*+|/\*.*?\*/)*+"
_FIRST_WORD = re.compile(rf"{_LEAD}(\w*)", re.DOTALL)
_THOUGHT = re.compile(r"\A.*</think(?:ing)?>|<think(?:ing)?>.*\Z", re.DOTALL)
_FENCE = re.compile(
    rf"(?P<mark>`{{3,}}+|~{{3,}}+)[ \t]*+(?P<label>(?!(?:{_QUERY}|{_OTHER})\b)[\w+-]*+)?"
    r"(?P<body>.*?)(?P<end>(?P=mark)|\Z)",
    re.DOTALL | re.IGNORECASE,
)
_TAGGED = re.compile(r"<(sql|query|answer)>([^<]*+(?:<(?!/?\1>)[^<]*+)*+)</\1>", re.IGNORECASE)
_INLINE = re.compile(r"`((?:select|with)\s[^`]+)`", re.IGNORECASE)
# In prose, a keyword starts a statement only if it is all in one case: "With that, ..." is not one.
_START = re.compile(
    rf"(?:^|(?<=: ))[ \t]*+\(*+(?:(?:{_QUERY}|{_OTHER}|{_QUERY.upper()}|{_OTHER.upper()})\b"
    r"|Select\b(?! (?:the|all|a)\b))|\bSELECT\b",
    re.MULTILINE,
)
_CLAUSE = r"Select|From|Where|Group|Order|Having|Limit|Union|Join|Inner|Left|And|Or|On"
_PROSE = re.compile(rf"(?:(?<=;)\s++|\n[ \t]*+\n\s*+)(?!(?:{_CLAUSE})\b)(?=[A-Z][a-z]|I |\*\*|#)")
_PLAIN_GAP = re.compile(r"(?:\s++|(?:--[ \t]|#)[^\r\n]*+(?:\n|\Z)|/\*\s[^*]*+\*/)*+")
_EFFECTS = (
    *(exp.DML, exp.DDL, exp.Into, exp.Lock, exp.Command),
    *(exp.Hint, exp.NextValueFor, exp.ReadCSV),
)


def find_query(output: Any, *, cut_off: bool = False) -> str:
    """The last query in a reply, or "". Of a reply that was cut off, only a closed block counts."""
    if isinstance(output, dict):
        named = {str(key).lower(): value for key, value in output.items()}
        found = [named[key] for key in ("sql", "sql_query", "query", "answer") if key in named]
        output = next(iter(found or named.values()), None) if found or len(named) == 1 else None
    if not isinstance(output, str):
        return ""
    text = _THOUGHT.sub("", output.replace("\r\n", "\n")).strip().removeprefix("\ufeff")
    blocks = [
        (each["label"] or "", each["body"].strip())
        for each in _FENCE.finditer(text)
        if each["end"] or not cut_off
    ] or [("sql", each[2].strip()) for each in _TAGGED.finditer(text)]
    if blocks:
        return _best_block(blocks)
    if cut_off:
        return ""
    if text.startswith("{"):
        return _from_json(text)
    start = _START.search(text)
    bare = text.startswith(("--", "/*")) or (start and start.start() == 0)
    if not bare and (inline := _INLINE.findall(text)):
        return str(inline[-1]).strip()
    if not (bare or start):
        return ""
    text = text if bare or not start else text[start.start() :]
    ends = (end.start() for end in _PROSE.finditer(text[: MAX_QUERY + 1]))
    return text[: next((end for end in ends if text.count("'", 0, end) % 2 == 0), None)].strip()


def _best_block(blocks: list[tuple[str, str]]) -> str:
    """A query comes before another statement, such as an index that the reply also suggests."""

    def rank(block: tuple[str, str]) -> tuple[bool, bool, bool]:
        word = _first_word(block[1])
        is_query, is_other = re.fullmatch(_QUERY, word), re.fullmatch(_OTHER, word)
        return bool(is_query), "sql" in block[0].lower(), bool(is_other)

    blocks = [(label, _from_json(body) if body[:1] == "{" else body) for label, body in blocks]
    best = max(reversed(blocks), key=rank)
    return best[1] if any(rank(best)) else ""


def _from_json(text: str) -> str:
    try:
        return find_query(json.loads(text, strict=False))
    except (ValueError, RecursionError):
        return ""


def _first_word(text: str) -> str:
    found = _FIRST_WORD.match(text)
    return found[1].lower() if found else ""


def one_query(text: str, dialect: str) -> str:
    """The statement without its semicolon. This is for clear feedback, not for safety."""
    if len(text) > MAX_QUERY:
        raise QueryFailed("refused", f"it has more than {MAX_QUERY:,} characters")
    if re.search("[\0\ud800-\udfff]", text):
        raise QueryFailed("error", "it holds a character that is not text")
    try:
        tokens = Dialect.get_or_raise(dialect).tokenize(text)
    except SqlglotError:  # the database will say what is wrong
        tokens = []
    ends = [token.start for token in tokens if token.token_type is TokenType.SEMICOLON]
    if ends and len(ends) < sum(token.start >= ends[0] for token in tokens):
        raise QueryFailed("refused", "it has more than one statement")
    if re.fullmatch(_OTHER, word := _first_word(text)):
        raise QueryFailed("refused", f"it starts with {word.upper()}")
    return text[: ends[0]] if ends else text


def parsed(query: str, dialect: str) -> exp.Expr | None:
    """`None` if sqlglot cannot read it as one statement."""
    try:
        trees = Dialect.get_or_raise(dialect).parse(query)
    except (SqlglotError, RecursionError):
        return None
    return trees[0] if len(trees) == 1 else None


def is_ordered(query: str, dialect: str) -> bool:
    """Whether the query sorts its result, and not only a subquery or a window."""
    tree = parsed(query, dialect)
    if tree is None:
        return bool(re.search(r"\border\s+by\b", query, re.IGNORECASE))
    while isinstance(tree, exp.Subquery) and not tree.args.get("order"):
        tree = tree.this
    return bool(tree.args.get("order"))


def require_known_reads(query: str, dialect: str) -> None:
    """Refuse all but a query in which sqlglot knows every part, and none has an effect."""
    reader = Dialect.get_or_raise(dialect)
    try:
        tokens, trees = reader.tokenize(query), reader.parse(query)
    except (SqlglotError, RecursionError) as error:
        raise QueryFailed("error", str(error).partition("\n")[0]) from None
    # Servers differ on where a comment ends, and MySQL runs some of them.
    ends, starts = [0, *(t.end + 1 for t in tokens)], [*(t.start for t in tokens), len(query)]
    if not all(_PLAIN_GAP.fullmatch(query, *gap) for gap in zip(ends, starts, strict=True)):
        raise QueryFailed("refused", "the server may read one of its comments as SQL")
    if len(trees) != 1 or not isinstance(tree := trees[0], exp.Query) or tree.find(*_EFFECTS):
        raise QueryFailed("refused", "it is not a plain SELECT")
    for call in tree.find_all(exp.Anonymous):
        if call.name.lower() not in _PLAIN_FUNCTIONS or isinstance(call.parent, exp.Dot):
            raise QueryFailed("refused", f"the function {call.name} is not known to be harmless")
    for table in tree.find_all(exp.Table):
        if isinstance(table.this, exp.Func) or re.search(r"[./\\]", table.name):
            raise QueryFailed("refused", "it may read a file, and not a table")


_PLAIN_FUNCTIONS = frozenset(
    "now sysdate weekday yearweek dayname makedate timediff adddate subdate addtime subtime "  # noqa: SIM905
    "unix_timestamp time_to_sec sec_to_time time_format period_diff find_in_set field mid strcmp "
    "octet_length json_unquote json_length json_contains json_valid std sleep".split()
)
"""Common functions without effects that sqlglot has no class for."""
