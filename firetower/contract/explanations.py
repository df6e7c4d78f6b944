"""Why a model said what it said about one row."""

from typing import Literal

from firetower.contract.results import Result, optional


class Contribution(Result):
    feature: str
    value: float | str | None
    """As it was sent. Infinities, which JSON cannot hold, are text."""
    contribution: float


class TreePath(Result):
    """The leaf of one tree that the row reached."""

    tree: int
    rule: str
    value: float
    support: int
    """Distinct training rows in the leaf."""


class Explanation(Result):
    """`base` plus the contributions equals `prediction`. The largest contribution comes first."""

    id: str | None = None
    method: Literal["paths"] = "paths"
    explained_class: str | None = optional()
    """The class whose probability `prediction` is. Regression has none."""
    prediction: float
    logged: float | None = None
    """What the deployed model reported for the same output."""
    base: float
    contributions: list[Contribution]
    paths: list[TreePath]
