"""Keeps a judge's reference out of its reasons.

A model can give an answer away in other words, so looking for the reference is not enough.
A reason keeps only the words that could tell the actor nothing about it.
"""

import re
import unicodedata

_MASK = "[...]"
_TOKEN = re.compile(r"""\w+(?:[.,]\d+)*|[^\w\s.,;:!?()'"\u2018-\u201d-]""")
_PLAIN = """
a about after all also although an and any anything are as at be because been before both but by
can cannot could d did didn do does doesn each either enough even every for from fully had has have
how however if in instead into is isn it its just may might much must neither never no none nor not
nothing of on only or other rather s should so some something still such t than that the their them
then there these they this those though to too very was were what when where whether which while who
why will with without would yet
accurate address addresses ambiguous answer answers argument asked asks assumes calculation citation
cite cited cites claim claims clear clearly code complete concise conclusion contain contains
contradicts correct correctly cover covers criterion date define describe describes detail details
differ different differs draft error errors evidence example examples expected explain explained
explains explanation fact facts fails figure final follow follows form format give given gives
grammar identifies identify ignores inaccurate include includes incomplete inconsistent incorrect
incorrectly information irrelevant justify lack lacking lacks leaves logic long match matches meet
meets mention mentioned mentions met method misses missing mistake name named names needs number
offers omits out part partly point points polite provide provided provides question reason reasoning
reference relevant repeats reply required response result right rude say says sentence sentences
short show shown shows skips solution source sources specific state stated statement states step
steps style summary support supported task terse text tone unclear unit units unsupported use used
uses vague value verbose word wording words work working wrong
"""


def masked(reason: str, reference: str, known: str) -> str:
    """Mask all but common grading words, and the words of `known` that the reference lacks.

    The result is empty if less than half of the reason is left.
    """
    secret, plain = _words(reference), set(_PLAIN.split())
    allowed = plain - secret if secret <= plain else plain | (_words(known) - secret)
    text = unicodedata.normalize("NFKC", reason)
    kept = [token.casefold() in allowed for token in _TOKEN.findall(text)]
    if sum(kept) * 2 < len(kept) or not secret:
        return ""
    text = _TOKEN.sub(lambda token: token[0] if token[0].casefold() in allowed else _MASK, text)
    return re.sub(r"\[\.\.\.\](?:[ -]?\[\.\.\.\])+", _MASK, text)


def _words(text: str) -> set[str]:
    """The words of a text. Each number is included both with and without its commas."""
    tokens = _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())
    return {*tokens, *(token.replace(",", "") for token in tokens)}
