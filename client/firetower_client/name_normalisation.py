"""The form in which column names are compared. Serving code uses it without loading Polars."""

import re
import unicodedata

_SEPARATORS = re.compile(r"[\s_.\-]+")
# How Python spells a tuple, which pandas uses for a column with several levels of names.
_TUPLE = re.compile(r"\((?:'[^']*'|-?[\d.]+)(?:,|(?:, (?:'[^']*'|-?[\d.]+))+)\)")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_MIDNIGHT = re.compile(r"(?<=^\d{4}-\d\d-\d\d)[ t]00:00:00(?:\.0+)?$")


def folded(label: object) -> str:
    """
    >>> folded(" Loan Amount") == folded("loan_amount") == folded("loanAmount")
    True
    >>> folded("('loan', 1)") == folded("loan.1"), folded("2024-03-01 00:00:00")
    (True, '20240301')
    """
    name = unicodedata.normalize("NFKC", str(label)).casefold()
    if name.endswith(")") and _TUPLE.fullmatch(name):
        name = re.sub("[',]", "", name[1:-1])
    elif ":00" in name:
        name = _MIDNIGHT.sub("", name)
    # Without its sign or point, a number would be another: -1 is not 1, nor 1.5 15.
    return name if _NUMBER.fullmatch(name) else _SEPARATORS.sub("", name)
