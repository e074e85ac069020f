"""Finding the query in a reply, and reading it with sqlglot."""

import re
from dataclasses import replace
from typing import Any

from sqlglot import Dialect, TokenType, exp
from sqlglot.errors import SqlglotError

from reflexion_graph.evaluators.sql.database import QueryFailed
from reflexion_graph.extraction.choice import Fit, Option, choose, is_quoted
from reflexion_graph.extraction.fences import Block, Place, after_reasoning, read_blocks

_MAX_CHARACTERS = 100_000

_QUERY = r"select|with|values|table"
_OTHER = (
    r"insert|update|delete|replace|merge|create|drop|alter|truncate|attach|detach|pragma|vacuum"
    r"|reindex|analyze|copy|grant|revoke|set|reset|begin|commit|rollback|call|do|explain|show|lock"
)
_LEAD = r"(?:[\s(]++|--[^\n]*+|/\*.*?\*/)*+"
_FIRST_WORD = re.compile(rf"{_LEAD}(\w*)", re.DOTALL)
_KEYWORD = re.compile(rf"(?:{_QUERY}|{_OTHER})\b", re.IGNORECASE)
# Outside a block, a keyword must be all in one case: "With that, ..." is not a statement.
_BARE = re.compile(rf"{_LEAD}(?:{_QUERY}|{_OTHER}|{_QUERY.upper()}|{_OTHER.upper()})\b", re.DOTALL)
_PLAIN_GAP = re.compile(
    r"(?:\s++|(?:--(?![^ \t\n])|#)[^\r\n]*+(?:\n|\Z)|/\*(?![!+]|[Mm]!)(?:(?!/\*|\*/).)*+\*/)*+",
    re.DOTALL,
)
"""White space and comments that all servers ignore: not nested, executable or hint comments."""
_EFFECTS = (
    *(exp.DML, exp.DDL, exp.Into, exp.Lock, exp.Command),
    *(exp.Hint, exp.NextValueFor, exp.ReadCSV),
)

# MySQL's built-in functions that have no effects, and that sqlglot has no class for. They are those
# of MySQL 9.6's help tables, without the ones that read files, take locks or change the session.
# Any other name may be a stored or loadable function, which could do anything.
_NAMES = """
    adddate addtime aes_decrypt aes_encrypt bin bin_to_uuid charset coercibility connection_id conv
    crc32 distance export_set extractvalue field format_bytes format_pico_time from_days get_format
    icu_version inet6_aton inet6_ntoa inet_aton inet_ntoa is_ipv4 is_ipv4_compat is_ipv4_mapped
    is_ipv6 is_uuid json_array json_arrayagg json_contains json_contains_path json_depth
    json_insert json_length json_merge json_merge_patch json_merge_preserve json_overlaps
    json_pretty json_quote json_replace json_schema_valid json_schema_validation_report json_search
    json_storage_free json_storage_size json_unquote json_valid make_set makedate mbrcontains
    mbrcoveredby mbrcovers mbrdisjoint mbrequals mbrintersects mbroverlaps mbrtouches mbrwithin
    microsecond name_const now oct octet_length ord period_add period_diff quote random_bytes row
    sec_to_time sleep st_area st_asbinary st_asgeojson st_astext st_aswkb st_aswkt st_buffer
    st_buffer_strategy st_centroid st_collect st_contains st_convexhull st_crosses st_difference
    st_dimension st_disjoint st_distance_sphere st_endpoint st_envelope st_equals st_exteriorring
    st_frechetdistance st_geohash st_geomcollfromtext st_geomcollfromwkb st_geometryfromtext
    st_geometryfromwkb st_geometryn st_geometrytype st_geomfromgeojson st_geomfromtext
    st_geomfromwkb st_hausdorffdistance st_interiorringn st_intersection st_intersects st_isclosed
    st_isempty st_issimple st_isvalid st_latfromgeohash st_latitude st_length st_linefromtext
    st_linefromwkb st_lineinterpolatepoint st_lineinterpolatepoints st_longfromgeohash st_longitude
    st_makeenvelope st_mlinefromtext st_mlinefromwkb st_mpointfromtext st_mpointfromwkb
    st_mpolyfromtext st_mpolyfromwkb st_numgeometries st_numinteriorring st_numinteriorrings
    st_numpoints st_overlaps st_pointatdistance st_pointfromgeohash st_pointfromtext
    st_pointfromwkb st_pointn st_polyfromtext st_polyfromwkb st_simplify st_srid st_startpoint
    st_swapxy st_symdifference st_touches st_transform st_union st_validate st_within strcmp
    string_to_vector subdate subtime sysdate system_user time_format time_to_sec timediff
    to_seconds uncompress uncompressed_length unix_timestamp updatexml user uuid_to_bin vector_dim
    vector_to_string weekday weight_string yearweek
"""
_PLAIN_FUNCTIONS = frozenset(_NAMES.split())


def find_query(output: Any, *, cut_off: bool = False) -> str:
    """The query that a reply gives, or "". If the reply was cut off, only closed blocks count."""
    if isinstance(output, dict):
        named = {str(key).lower(): value for key, value in output.items()}
        found = [named[key] for key in ("sql", "sql_query", "query", "answer") if key in named]
        output = next(iter(found or named.values()), None) if found or len(named) == 1 else None
    if not isinstance(output, str):
        return ""
    text = after_reasoning(output).strip()
    blocks = read_blocks(text, _KEYWORD)
    if cut_off:
        blocks = [b for b in blocks if (b.fenced or b.label) and not b.open_ended]
    options = [option for block in blocks if (option := _option(block))]
    if any(block.fenced and block.place is not Place.THOUGHT for block in blocks):
        options = [option for option in options if option.block.fenced]
    return choose(options).block.text if options else ""


def _option(block: Block) -> Option | None:
    """A query outranks any other statement, such as an index that the reply also suggests."""
    text = block.text.strip()
    if not (block.fenced or (block.place is Place.ANSWER and _KEYWORD.match(text))):
        text = text if block.place is not Place.THOUGHT and _BARE.match(text) else ""
    word = _first_word(text)
    if re.fullmatch(_QUERY, word):
        fit = Fit.SOLUTION
    elif text and ("sql" in block.label or re.fullmatch(_OTHER, word) or not block.fenced):
        fit = Fit.RELATED
    else:
        return None
    labelled = ("sql" in block.label,)
    return Option(replace(block, text=text), fit, is_quoted(block), likeness=labelled)


def _first_word(text: str) -> str:
    found = _FIRST_WORD.match(text)
    return found[1].lower() if found else ""


def one_query(text: str, dialect: str) -> str:
    """The statement without its semicolon. This is for clear feedback, not for safety."""
    if len(text) > _MAX_CHARACTERS:
        raise QueryFailed("refused", f"it has more than {_MAX_CHARACTERS:,} characters")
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
    """The query's syntax tree, or `None` if sqlglot cannot read it as one statement."""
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
        is_call = isinstance(table.this, exp.Func) and not isinstance(table.this, exp.JSONTable)
        if is_call or re.search(r"[./\\]", table.name):
            raise QueryFailed("refused", "it may read a file, and not a table")
