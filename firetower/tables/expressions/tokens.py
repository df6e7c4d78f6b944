"""The words of an expression."""

import re
from typing import Literal, NamedTuple

from firetower.contract.errors import InvalidInputError
from firetower.tables.problems import quoted

_TOKEN = re.compile(
    r"""(?P<space>\s+|--[^\n]*|/\*.*?\*/)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?!\w))
    |(?P<word>[^\W\d]\w*(?:\.\w+)*)
    |(?P<text>'(?:[^'\0\ud800-\udfff]|'')*')
    |(?P<name>"(?:[^"]|"")*"|`(?:[^`]|``)*`)
    |(?P<symbol><=|>=|<>|!=|==|::|[-+*/%(),<>=])""",
    re.VERBOSE | re.DOTALL,
)
_HINTS = {
    **dict.fromkeys("'\"`", "Close the quote."),
    "&": "Write AND.",
    "|": "Write OR. Text cannot be joined.",
    "!": "Write NOT.",
    "^": "Write POWER(a, b).",
    ";": "Give one expression, and no statement.",
}


class Token(NamedTuple):
    kind: Literal["number", "word", "text", "name", "symbol", "end"]
    """A `name` is in double quotes or backticks. A `word` may be a keyword, too."""
    value: str
    position: int

    @property
    def keyword(self) -> str:
        return self.value.upper() if self.kind in ("word", "symbol") else ""

    def __str__(self) -> str:
        if self.kind == "end":
            return "the end"
        return f"{quoted(self.value)} at character {self.position + 1}"


def tokenise(source: str) -> list[Token]:
    """
    >>> [token.value for token in tokenise(''' "a b"*2 <> 'it''s' ''')]
    ['a b', '*', '2', '<>', "it's", '']
    """
    tokens, position = [], 0
    while position < len(source):
        if (match := _TOKEN.match(source, position)) is None:
            hint = _HINTS.get(source[position], 'Put an odd name in double quotes: "2nd loan".')
            raise InvalidInputError(
                f"cannot read {quoted(source[position:][:20])} at character {position + 1}. {hint}"
            )
        value = match[0]
        if match.lastgroup in ("text", "name"):
            value = value[1:-1].replace(2 * value[0], value[0])
        if match.lastgroup != "space":
            tokens.append(Token._make((match.lastgroup, value, position)))
        position = match.end()
    return [*tokens, Token("end", "", position)]
