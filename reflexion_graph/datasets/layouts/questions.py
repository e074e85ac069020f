"""Questions with a short answer or a query: GSM8K, HotpotQA, multiple choice, Spider, your own."""

import math
import os
import re
from decimal import Decimal
from functools import partial
from string import ascii_uppercase
from typing import Any

from reflexion_graph._util.text import paragraphs
from reflexion_graph.datasets.layouts.own import ID_KEYS, OWN_TESTS, refuse_other_tests, unused_keys
from reflexion_graph.datasets.problem import Layout, Problem
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.answers.matching import normalised
from reflexion_graph.files.documents import is_blank
from reflexion_graph.files.rows import DataRow
from reflexion_graph.types import Task

_PASSAGES = ("passage", "context", "paragraph", "article", "story")
_OPTION = re.compile(r"(?:(?:option|choice)_?)?([a-j])|(?:option|choice)_?(\d\d?)")
_NEEDED = re.compile(
    r"(?:\w+_)?(?:answer|alias|alternative|accepted|choice|option|distractor|passage|context"
    r"|document|text|table|image|input|instruction|background|premise|question)(?:e?s)?(?:_?\d+|_[a-j])?"
)
"""The names of columns that hold part of a question or its answer. An unused one is refused."""
_NUMBER = re.compile(r"-?(?:(?:0|[1-9]\d*)(?:\.\d+)?|\.\d+)(?:[eE][-+]\d\d?)?")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(?P<mark>[,.' \xa0\u202f])\d{3}(?:(?P=mark)\d{3})*")
_ACCOUNTING = re.compile(r"\(([\d.]+)\)|([\d.]+)-")
_SPREADSHEET_ERROR = re.compile(r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)")
_ASCII_DIGITS = {0x2212: "-"} | {ord(each) + 0xFEE0: each for each in "0123456789.,-"}
"""Maps the Unicode minus sign and full-width digits and marks to ASCII."""
_FRACTION = re.compile(r"(?P<whole>.+)(?P<point>[.,])(?P<digits>\d+)")
_DATABASES = (
    "{0}.sqlite",
    "{0}/{0}.sqlite",
    "database/{0}/{0}.sqlite",
    "test_database/{0}/{0}.sqlite",
)
_PARSED = ("sql", "query_toks", "query_toks_no_value", "question_toks")
"""The columns that hold Spider's own parse of a row."""


def _read(row: DataRow, question_key: str, answer_key: str) -> Problem:
    used = [question_key, answer_key, *_other_keys(row)]
    refuse_other_tests(row, used)
    if key := next(filter(_NEEDED.fullmatch, unused_keys(row, used)), None):
        raise InputError(
            f"The column {key!r} would be ignored. Put what the model needs under "
            f"{question_key!r}, 'passage' or 'choices', and all accepted answers under "
            f"{answer_key!r}, as a list. If it is only a note, name it 'notes'."
        )
    documents = _documents(row.data("context"))
    passages = [
        text
        for key in _PASSAGES
        if not (key == "context" and documents)
        for text in (row.texts(key) if isinstance(row.data(key), list) else [row.optional(key)])
    ]
    options = _options(row)
    prompt = row.text(question_key)
    if row.delimiter and prompt.strip(" :").lower() in ("total", "grand total", "sum"):
        raise InputError(f"{prompt!r} looks like a spreadsheet's total, not a question. Delete it.")
    if options or any(passages):
        listed = "\n".join(f"{label}. {text}" for label, text in options.items())
        prompt = paragraphs(*passages, prompt, listed)
    if options:
        answers, is_math = _chosen(row, answer_key, options), False
    elif documents and isinstance(row.data(answer_key), str):
        answers, is_math = [row.text(answer_key).strip()], False  # HotpotQA compares text
    else:
        answers, is_math = _answers(row, answer_key)
    task_id = row.identity(*ID_KEYS)
    return Problem(
        task_id=task_id,
        task=Task(prompt=prompt, task_id=task_id),
        answers=answers,
        match="math" if is_math else "exact",
        documents=documents,
    )


def _other_keys(row: DataRow) -> list[str]:
    return [*ID_KEYS, *_PASSAGES, *_option_keys(row)]


def _answers(row: DataRow, key: str) -> tuple[list[str], bool]:
    """The accepted answers, and whether they are compared as numbers."""
    value = row.values[key]
    if isinstance(value, str):
        data = row.data(key)
        _, mark, number = row.text(key).strip().rpartition("####")
        if mark and not number:
            raise InputError(f"{key!r} has nothing after its ####.")
        if mark:  # GSM8K's worked solution
            return [number.strip().replace(",", "")], True
        # Text such as "[1, 2]" is one answer: an interval, or a sorted list.
        if isinstance(data, list) and any(isinstance(item, str) for item in data):
            value = data
        elif row.delimiter:
            value = _typed(value.strip(), row.delimiter)
    items = value if isinstance(value, list) else [value]
    answers = [answer for item in items or [None] for answer in _spellings(item, key)]
    return answers, all(type(item) in (int, float, Decimal) for item in items)


def _spellings(answer: Any, key: str) -> list[str]:
    if isinstance(answer, bool):
        return ["true", "yes"] if answer else ["false", "no"]
    if is_blank(answer) or (isinstance(answer, float) and math.isnan(answer)):
        raise InputError(f"{key!r} is empty.")
    if isinstance(answer, float | Decimal):
        return [f"{Decimal(str(answer)):f}"]  # never 1e-05
    if isinstance(answer, str | int):
        return [str(answer).strip()]
    kind = type(answer).__name__
    raise InputError(f"{key!r} must be text, a number, a boolean or a list of them, not {kind}.")


def _typed(cell: str, delimiter: str) -> str | bool | Decimal:
    """The boolean or number that a CSV cell spells, or else its text."""
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    if _SPREADSHEET_ERROR.fullmatch(cell):
        raise InputError(f"The answer is a spreadsheet's error, {cell}. Fix its formula.")
    text = cell.translate(_ASCII_DIGITS)
    if negative := _ACCOUNTING.fullmatch(text):
        raise _ambiguous(cell, f"-{negative[1] or negative[2]}", f'["{cell}"]')
    fraction = _FRACTION.fullmatch(text)
    if grouped := _GROUPED.fullmatch(text):
        # Excel separates cells with semicolons where the comma is the decimal mark.
        if text.count(grouped["mark"]) > 1 or grouped["mark"] not in ",.":
            return Decimal(text.replace(grouped["mark"], ""))
        if delimiter == ",":
            return Decimal(text.replace(",", ""))
        if delimiter == ";" or grouped["mark"] == ",":
            raise _ambiguous(cell, re.sub("[.,]", "", text), text.replace(",", ".") + "0")
    elif fraction and (whole := _GROUPED.fullmatch(fraction["whole"])):
        if whole["mark"] != fraction["point"]:
            text = f"{whole[0].replace(whole['mark'], '')}.{fraction['digits']}"
    elif fraction and fraction["point"] == "," and _NUMBER.fullmatch(text.replace(",", ".")):
        text = text.replace(",", ".")
        if delimiter == ",":
            raise _ambiguous(cell, text, cell.replace(",", ", "))
    return Decimal(text) if _NUMBER.fullmatch(text) else cell


def _ambiguous(cell: str, one: str, other: str) -> InputError:
    return InputError(f"The answer {cell!r} can be read in two ways. Write {one!r} or {other!r}.")


def _option_keys(row: DataRow) -> list[str]:
    """The key of a list of options, or else the columns `A`, `B`... or `option_1`, `option_2`..."""
    if key := next((key for key in ("choices", "options") if key in row.values), None):
        return [key]
    columns = [key for key in row.values if _OPTION.fullmatch(key)]
    return sorted(columns, key=lambda key: (len(key), key)) if len(columns) > 1 else []


def _options(row: DataRow) -> dict[str, str]:
    """Each option's text, by its label."""
    keys = _option_keys(row)
    data = row.data(keys[0]) if len(keys) == 1 else [row.values[key] for key in keys]
    match data:
        case {"label": [*labels], "text": [*texts]} if len(labels) == len(texts):  # as in ARC
            data = dict(zip(labels, texts, strict=True))
        case [*texts] if len(texts) <= len(ascii_uppercase):
            data = dict(zip(ascii_uppercase, texts, strict=False))
    if is_blank(data):
        return {}
    if not isinstance(data, dict) or any(isinstance(each, dict | list) for each in data.values()):
        raise InputError(f'{keys[0]!r} must be a list of up to 26 options, as in ["Cat", "Dog"].')
    return {str(label): str(text).strip() for label, text in data.items() if not is_blank(text)}


def _chosen(row: DataRow, key: str, options: dict[str, str]) -> list[str]:
    """The accepted answers: the right option's label, its text, and the two together."""
    value, labels = row.values[key], list(options)
    given = str(value).strip()
    by_label = [label for label in labels if label.lower() == given.strip("().").lower()]
    by_text = [label for label, text in options.items() if text.lower() == given.lower()]
    if {"subject", "choices"} <= row.values.keys() and re.fullmatch(r"\d", given):
        by_label = by_text = labels[int(given) :][:1]  # MMLU counts from 0
    if len(found := by_label or by_text) != 1:
        raise InputError(
            f"{key!r} is {given[:60]!r}, which does not name one option. "
            f"Write its text or its label: {', '.join(labels)}."
        )
    label, text = found[0], options[found[0]]
    wrong = {normalised(each) for pair in options.items() if pair[0] != label for each in pair}
    return [label, *(each for each in (text, f"{label}. {text}") if normalised(each) not in wrong)]


def _documents(context: Any) -> dict[str, list[str]]:
    """Pairs of a title and sentences, or the hub's columns of the two. Text to show has none."""
    pairs = context if isinstance(context, list) else [context]
    if not isinstance(context, list | dict) or all(isinstance(each, str) for each in pairs):
        return {}
    match context:
        case {"title": [*titles], "sentences": [*texts]} if 0 < len(titles) == len(texts):
            pairs = list(zip(titles, texts, strict=True))
    documents: dict[str, list[str]] = {}
    for pair in pairs:
        match pair:
            case (str(title), [*sentences]) if all(isinstance(each, str) for each in sentences):
                documents.setdefault(title, []).extend(sentences)
            case _:
                raise InputError("'context' must be pairs of a title and a list of sentences.")
    return documents


def _read_query(row: DataRow, key: str) -> Problem:
    task_id = row.identity(*ID_KEYS)
    task, database = Task(prompt=row.text("question"), task_id=task_id), _database(row, key)
    return Problem(task_id=task_id, task=task, database=database, query=row.text("query"))


def _database(row: DataRow, key: str) -> str:
    name = row.name(key)
    if "://" in name:
        raise InputError(f"{key!r} must name a SQLite file. A data set may not hold a URL.")
    places = [place.format(name) for place in _DATABASES] if key == "db_id" else [name]
    for place in places:
        if os.path.isfile(row.folder / place):
            return os.path.realpath(row.folder / place)
    raise InputError(f"Its database is not beside the file, as {' or '.join(places[:3:2])}.")


QUESTIONS = [
    Layout(
        "a question",
        (question, answer),
        partial(_read, question_key=question, answer_key=answer),
        unless=OWN_TESTS if question == "prompt" else (*OWN_TESTS, "prompt"),
        used=_other_keys,
    )
    for question in ("question", "problem", "prompt")
    for answer in ("answer", "answers")
]
QUERIES = [
    Layout(
        name,
        (key, "question", "query"),
        partial(_read_query, key=key),
        unless=("prompt",),
        used=lambda row: (*ID_KEYS, *_PARSED),
    )
    for name, key in (("a query", "database"), ("Spider", "db_id"))
]
