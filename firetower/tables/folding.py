"""The form in which column names are compared. Serving code uses it without loading Polars."""

import re
import unicodedata

_SEPARATORS = re.compile(r"[\s_.\-]+")


def folded(name: str) -> str:
    """
    >>> folded(" Loan Amount") == folded("loan_amount") == folded("loanAmount")
    True
    """
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", name).casefold())
