"""The search for predictions, as its form and its URL hold it."""

from dataclasses import dataclass, field
from typing import Annotated, Any

import fastapi

from firetower.contract.results.search import Condition, Search
from firetower_service.pages.filters import typed
from firetower_service.pages.page_context import PageContext
from firetower_service.routes.results import filters

_CONFIDENT = 0.8
_SIGNS = {"above": ">", "at_least": ">=", "below": "<", "at_most": "<="}


@dataclass
class Query:
    condition: list[str] = field(default_factory=list)
    where: list[str] = field(default_factory=list)
    min_score: str = ""
    max_score: str = ""
    outcome: str = ""
    top_feature: str = ""

    def __post_init__(self) -> None:
        self.condition = list(dict.fromkeys(filter(None, map(str.strip, self.condition))))

    def parameters(self, **changes: Any) -> dict[str, Any]:
        return vars(self) | changes

    def search(self, context: PageContext) -> Search:
        return Search.parse(
            {
                "start": context.start,
                "end": context.end,
                "conditions": self.condition,
                "where": filters(self.where),
                "min_score": self.min_score or None,
                "max_score": self.max_score or None,
                "wrong": self.outcome in ("wrong", "confident"),
                "confidence": _CONFIDENT if self.outcome == "confident" else None,
                "top_feature": self.top_feature or None,
            }
        )

    def clauses(self) -> list[tuple[str, dict[str, Any]]]:
        """Each condition in words, with the parameters of the search without it."""
        found = [
            (_words(Condition.parse(text)), self._without("condition", text))
            for text in self.condition
        ]
        for text in self.where:
            among = filters([text]).items()
            words = (f"{name} is {' or '.join(map(str, values))}" for name, values in among)
            found.append((" and ".join(words), self._without("where", text)))
        return found

    def _without(self, name: str, text: str) -> dict[str, Any]:
        return self.parameters(**{name: [kept for kept in getattr(self, name) if kept != text]})


def _query(
    condition: Annotated[list[str] | None, fastapi.Query()] = None,
    where: Annotated[list[str] | None, fastapi.Query()] = None,
    min_score: str = "",
    max_score: str = "",
    outcome: str = "",
    top_feature: str = "",
) -> Query:
    return Query(condition or [], where or [], min_score, max_score, outcome, top_feature)


Asked = Annotated[Query, fastapi.Depends(_query)]


def _words(condition: Condition) -> str:
    bounds = ((sign, getattr(condition, name)) for name, sign in _SIGNS.items())
    terms = [f"{sign} {typed(bound)}" for sign, bound in bounds if bound is not None]
    for word, listed in (("is", condition.among), ("is not", condition.not_in)):
        if listed is not None:
            terms.append(f"{word} {' or '.join(map(str, listed))}")
    if condition.missing is not None:
        terms.append("is missing" if condition.missing else "is not missing")
    return f"{condition.feature} {' and '.join(terms)}"
