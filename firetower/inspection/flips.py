"""A small change to a row that gives another decision (a counterfactual).

New values come from the reference, so they are ones that occur. A change to a number costs the
share of the reference that it passes. Every candidate is run through the model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.checks.baseline import Baseline
from firetower.checks.summaries import Floats
from firetower.contract.errors import InvalidInputError, TooLargeError
from firetower.contract.explanations import Flip
from firetower.contract.options import Scalar
from firetower.contract.search import Condition
from firetower.inspection.conditions import meets
from firetower.inspection.explaining import changes_between
from firetower.inspection.wording import engine_of, features_named
from firetower.tables.categories import scalar_text
from firetower.tables.decisions import decided_from
from firetower.tables.problems import listing, quoted
from firetower.trees.encoding import number
from firetower.trees.reasons import figure, value_text

MAX_CHANGEABLE = 100
MOST_CHANGES = 4
_BEAM, _DONORS = 4, 256
_TRIED_AT_FIRST, _TRIED_AT_LAST = 32, 512
_CATEGORY_COST, _CHANGE_COST = 0.3, 0.1
_CELLS_AT_ONCE = 2_000_000
_WORK_A_ROUND = 10_000_000
"""Candidates times features and trees. A large model tries fewer values at first."""

Choice = dict[str, int]
"""For each changed feature, a place among its alternatives."""


class _Alternatives(NamedTuple):
    values: pl.Series
    costs: Floats
    coarse: list[int]
    """The few that the search tries before it refines its result."""
    donors: list[int]
    """For some reference rows, the alternative next to their value, or -1."""


class _Goal:
    """A class, any class but the present one, or a value for a regression model to reach."""

    def __init__(self, baseline: Baseline, before: Floats, to: Scalar | None) -> None:
        self._schema = schema = baseline.schema
        self._start = float(self._decided(before[None])[0])
        if not schema.classes:
            self._wanted = number(None if to is None else scalar_text(to))
            if not np.isfinite(self._wanted):
                raise InvalidInputError(
                    "A regression model decides nothing. Give a number in `to`."
                )
            return
        if np.isnan(self._start):
            raise InvalidInputError("No decision follows from this model's score. Set a threshold.")
        others = [name for index, name in enumerate(schema.classes) if index != self._start]
        if to is not None and scalar_text(to) not in others:
            raise InvalidInputError(
                f"The decision is {self.name(before)}, so `to` takes {listing(others)}."
            )
        self._classes = [
            schema.classes.index(n) for n in (others if to is None else [scalar_text(to)])
        ]

    def _decided(self, outputs: Floats) -> Floats:
        return decided_from(
            pl.Series(outputs if outputs.shape[1] > 1 else outputs[:, 0]), self._schema
        )

    def name(self, output: Floats) -> str:
        decided = self._decided(output[None])[0]
        if self._schema.classes:
            return self._schema.classes[int(decided)]
        rising, reached = self._start < self._wanted, self.reached(output[None])[0]
        sides = ("below", "at least") if rising else ("at least", "below")
        return f"{sides[int(reached)]} {value_text(self._wanted)}"

    def reached(self, outputs: Floats) -> NDArray[np.bool_]:
        if self._schema.classes:
            return np.isin(self._decided(outputs), self._classes)
        return np.asarray((outputs[:, 0] < self._wanted) != (self._start < self._wanted))

    def nearness(self, outputs: Floats) -> Floats:
        if outputs.shape[1] > 1:
            logs = np.log(np.maximum(outputs, 1e-300))
            rivals = np.delete(logs, self._classes, axis=1)
            return np.asarray(logs[:, self._classes].max(axis=1) - rivals.max(axis=1))
        rising = self._start == 0 if self._schema.classes else self._start < self._wanted
        return outputs[:, 0] if rising else -outputs[:, 0]


class _Search:
    def __init__(
        self, baseline: Baseline, row: pl.DataFrame, open_: dict[str, _Alternatives], goal: _Goal
    ) -> None:
        self._engine, self._row, self._open, self._goal = engine_of(baseline), row, open_, goal

    def table(self, choices: Sequence[Choice]) -> pl.DataFrame:
        table = self._row[np.zeros(len(choices), np.uint32)]
        # The row's own value comes last.
        places = {name: np.full(len(choices), len(own.costs)) for name, own in self._open.items()}
        for index, choice in enumerate(choices):
            for name, place in choice.items():
                places[name][index] = place
        for name, own in self._open.items():
            changed = own.values.gather(places[name]).alias(name)
            table.replace_column(table.get_column_index(name), changed)
        return table

    def _outputs(self, choices: Sequence[Choice]) -> Floats:
        step = max(_CELLS_AT_ONCE // self._row.width, 1)
        parts = (choices[start : start + step] for start in range(0, len(choices), step))
        return np.concatenate([self._engine.predict(self.table(part)) for part in parts])

    def _cost(self, choice: Choice) -> float:
        return float(sum(_CHANGE_COST + self._open[name].costs[i] for name, i in choice.items()))

    def run(self) -> Choice | None:
        found = [*self._stepwise(), *self._borrowed()]
        return min(map(self._refined, found), key=self._cost, default=None)

    def _borrowed(self) -> list[Choice]:
        """Whole sets of values from reference rows: they find changes that only work together."""
        rows = zip(*(own.donors for own in self._open.values()), strict=True)
        pairs = (zip(self._open, places, strict=True) for places in rows)
        choices = sorted(
            ({n: place for n, place in own if place >= 0} for own in pairs), key=self._cost
        )
        reached = np.flatnonzero(self._goal.reached(self._outputs(choices)))
        return [few for index in reached[:_BEAM] for few in self._essential(choices[index])]

    def _essential(self, choice: Choice) -> list[Choice]:
        """The few changes that are missed the most, if they alone reach the goal."""
        names = list(choice)
        without = [{other: choice[other] for other in names if other != name} for name in names]
        order = np.argsort(self._goal.nearness(self._outputs(without)), kind="stable")
        few = {names[index]: choice[names[index]] for index in order[:MOST_CHANGES]}
        return [few] if self._goal.reached(self._outputs([few]))[0] else []

    def _stepwise(self) -> list[Choice]:
        """Adds one change at a time to the most promising choices, until some reach the goal."""
        beam: list[Choice] = [{}]
        for _ in range(MOST_CHANGES):
            choices = [
                choice | {name: place}
                for choice in beam
                for name, own in self._open.items()
                if name not in choice
                for place in own.coarse
            ]
            if not choices:
                break
            choices.sort(key=self._cost)
            outputs = self._outputs(choices)
            if len(reached := np.flatnonzero(self._goal.reached(outputs))):
                return _distinct([choices[index] for index in reached])
            order = np.argsort(-self._goal.nearness(outputs), kind="stable")
            beam = _distinct([choices[index] for index in order])
        return []

    def _refined(self, choice: Choice) -> Choice:
        """Each change in turn shrinks, or goes, as far as the goal stays reached."""
        for name in sorted(choice, key=lambda name: -self._open[name].costs[choice[name]]):
            rest = {other: place for other, place in choice.items() if other != name}
            costs = self._open[name].costs
            cheaper = np.flatnonzero(costs < costs[choice[name]])
            cheaper = cheaper[np.argsort(costs[cheaper], kind="stable")]
            trials = [rest, *(rest | {name: place} for place in cheaper.tolist()), choice]
            choice = trials[int(self._goal.reached(self._outputs(trials)).argmax())]
        return choice


def _distinct(choices: Sequence[Choice]) -> list[Choice]:
    """The first few that change different sets of features."""
    first: dict[frozenset[str], Choice] = {}
    for choice in choices:
        first.setdefault(frozenset(choice), choice)
    return list(first.values())[:_BEAM]


def _spaced(count: int, most: int) -> NDArray[np.intp]:
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(np.intp))


def _alternatives(
    reference: pl.Series, own: pl.Series, allowed: NDArray[np.bool_], tried: int
) -> _Alternatives:
    reference = reference.alias("value")
    lenders = _spaced(len(reference), _DONORS)
    if reference.dtype == pl.String:
        counts = reference.filter(allowed).drop_nulls().value_counts()
        values = counts.sort(["count", "value"], descending=[True, False])["value"]
        values = values.head(_TRIED_AT_LAST)
        costs = np.full(len(values), _CATEGORY_COST)
        coarse = np.arange(min(len(values), 4 * tried))
        places = {value: place for place, value in enumerate(values)}
        donors = np.array([places.get(value, -1) for value in reference.gather(lenders)])
    else:
        numbers, start = reference.to_numpy(), own.to_numpy()[0]
        finite = np.isfinite(numbers)
        ordered, distinct = np.sort(numbers[finite]), np.unique(numbers[finite & allowed])
        distinct = distinct[_spaced(len(distinct), _TRIED_AT_LAST)]
        points = np.append(distinct, start)
        ranks = np.searchsorted(ordered, points) + np.searchsorted(ordered, points, "right")
        costs = np.abs(ranks[:-1] - ranks[-1]) / max(2 * len(ordered), 1)
        if not np.isfinite(start):
            costs[:] = _CATEGORY_COST
        values, coarse = pl.Series(distinct), _spaced(len(distinct), tried)
        donors = np.searchsorted(distinct, numbers[lenders], "right") - 1
    return _Alternatives(values.alias("").append(own), costs, coarse.tolist(), donors.tolist())


def flip(
    baseline: Baseline,
    row: pl.DataFrame,
    *,
    id: str | None = None,
    changeable: Sequence[str],
    limits: Sequence[Condition] = (),
    to: Scalar | None = None,
) -> Flip:
    """`row` holds one row's features. New values meet the `limits` on their feature."""
    engine, schema = engine_of(baseline), baseline.schema
    if not changeable:
        raise InvalidInputError("Name the features that may change, in `changeable`.")
    if len(changeable) > MAX_CHANGEABLE:
        raise TooLargeError(f"At most {MAX_CHANGEABLE} features can be changeable at once.")
    limited = [features_named([limit.feature], schema)[0] for limit in limits]
    columns = features_named([changeable] if isinstance(changeable, str) else changeable, schema)
    if fixed := [column.name for column in limited if column not in columns]:
        raise InvalidInputError(
            f"A limit bounds a feature's new value, but {quoted(fixed[0])} may not change. "
            "Add it to `changeable`, or leave the limit out."
        )
    work = _BEAM * len(columns) * (row.width + engine.forest.trees)
    open_, tried = {}, int(np.clip(_WORK_A_ROUND // work, 3, _TRIED_AT_FIRST))
    for column in columns:
        reference = baseline.reference.features.get_column(column.name)
        allowed = np.ones(len(reference), np.bool_)
        for other, limit in zip(limited, limits, strict=True):
            if other == column:
                allowed &= meets(reference, column, limit)
        open_[column.name] = _alternatives(reference, row.get_column(column.name), allowed, tried)

    before = engine.predict(row)[0]
    goal = _Goal(baseline, before, to)
    search, output = _Search(baseline, row, open_, goal), before.argmax()
    start = {"id": id, "decision_before": goal.name(before), "output_before": before[output]}
    if (choice := search.run()) is None:
        what = f"at most {MOST_CHANGES} of these features"
        if len(open_) <= MOST_CHANGES:
            what = listing(list(open_))
        summary = (
            f"No change to {what} was found that alters the decision. The search is not exhaustive."
        )
        nothing: dict[str, object] = {"changes": [], "decision_after": None, "output_after": None}
        return Flip.model_validate({**start, **nothing, "found": False, "summary": summary})
    changed = search.table([choice])
    after, changes = engine.predict(changed)[0], changes_between(row, changed)
    steps = (
        f"{c.feature} at {value_text(c.after)} instead of {value_text(c.before)}" for c in changes
    )
    summary = (
        f"With {' and '.join(steps)}, the model's output goes from {figure(before[output])} to "
        f"{figure(after[output])}, and its decision from {goal.name(before)} to {goal.name(after)}."
    )
    end = {"changes": changes, "decision_after": goal.name(after), "output_after": after[output]}
    return Flip.model_validate({**start, **end, "found": True, "summary": summary})
