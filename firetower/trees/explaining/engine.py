"""Predictions, contributions and explanations from a `Forest`. Safe to share between threads."""

import json
import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.contract.errors import InvalidInputError
from firetower.contract.results.explanations import Explanation, Method
from firetower.tables.values.categories import category_text, scalar_text
from firetower.trees.calibration import Floats, Member, linked
from firetower.trees.encoding import as_numbers, number
from firetower.trees.explaining.rules import RuleWriter
from firetower.trees.explaining.shapley import Shapley, WeightedTrees
from firetower.trees.forest import Forest
from firetower.trees.kernels.walk import Block, keys_of, node_records, walk
from firetower.trees.linear_terms import Lines
from firetower.trees.mixture import Mixture, Part
from firetower.trees.training_data import SAMPLED_ROWS, matches_training, may_be_training
from firetower.trees.vocabulary import QuickCodes

_CELLS_AT_ONCE = 4_000_000
_NO_LEAVES = np.empty((0, 0), np.int32)
_NO_SUMS, _NO_CONTRIBUTIONS = np.empty((0, 0)), np.empty((0, 0, 0))


class ForestEngine:
    """Tables have the forest's features by name, in any type. Other columns are ignored."""

    def __init__(self, forest: Forest) -> None:
        self.forest = forest
        self._names = forest.feature_names
        self._used = np.flatnonzero(np.bincount(forest.split_feature)).tolist()
        self._codes = [
            None if f.categories is None else QuickCodes(f.categories, f.numbered)
            for f in forest.features
        ]
        # Enough rows that most nodes get several, and few enough to stay in the processor's cache.
        rows = min(max(3 * len(forest.left) // forest.trees, 1024), 12_000)
        cells = len(self._names) * (forest.members * forest.outputs if forest.mixture else 1)
        self._block_rows = max(min(rows, _CELLS_AT_ONCE // (cells + forest.trees)), 1)
        self._divisor = forest.trees if forest.averaged else 1
        self._roots = forest.tree_starts[:-1]
        totals = np.zeros(forest.outputs)
        outputs = forest.tree_output[:, None] + np.arange(forest.value.shape[1])
        np.add.at(totals, outputs, forest.value[self._roots])
        self.base: Floats = forest.intercept + totals / self._divisor
        if forest.mixture:
            self.base = forest.mixture.outputs(self._member_bases[None])[0]
        self._lines = Lines([feature.line for feature in forest.features])
        self._counted = bool(forest.support[0])

    def predict(self, features: pl.DataFrame) -> Floats:
        """(rows, outputs): probabilities, or the regression value."""
        found = np.empty((features.height, self.forest.outputs))
        for rows, block in self._blocks(features):
            found[rows] = self._outputs(block)
        return found

    def margins(self, features: pl.DataFrame) -> Floats:
        """(rows, outputs): what contributions add up to, before any link or calibration."""
        if self.forest.mixture:
            return self.predict(features)
        found = np.empty((features.height, self.forest.outputs))
        for rows, block in self._blocks(features):
            found[rows] = self._member_margins(block).mean(axis=1)
        return found

    def errors(self, features: pl.DataFrame, outputs: Floats) -> Floats:
        """How far each row is from the estimator's `outputs`, or 0 if rounding accounts for it."""
        error = np.abs(self.predict(features) - outputs).max(axis=1)
        tolerance = self.forest.tolerance * np.abs(outputs).max(initial=1.0)
        return np.where(error <= tolerance, 0.0, error)

    def contributions(
        self, features: pl.DataFrame, method: Method = "paths"
    ) -> tuple[Floats, Floats]:
        """The base, as (outputs,), and (rows, features, outputs). They add up to the margin.

        With `paths`, each step down a tree credits its change in value to the feature split.
        """
        by_shapley = self._by_shapley(method)
        found = np.zeros((features.height, len(self._names), self.forest.outputs))
        for rows, block in self._blocks(features):
            if self.forest.mixture:
                found[rows] = self._mixed(self.forest.mixture, block, by_shapley)
            elif by_shapley:
                for output in range(self.forest.outputs):
                    found[rows, :, output] = self._shapley.values(block.filled, output)
            else:
                self._add_contributions(block, found[rows])
        if by_shapley:
            return self._shapley_base.copy(), found
        found /= self._divisor
        return self.base.copy(), found

    def leaves(self, features: pl.DataFrame) -> NDArray[np.int32]:
        """(rows, trees), as indices into the forest's nodes."""
        found = np.empty((features.height, self.forest.trees), np.int32)
        for rows, block in self._blocks(features):
            self._walk(block, leaves=found[rows])
        return found

    def is_training_data(self, features: pl.DataFrame) -> bool:
        """Whether these are the rows that the forest was fitted on, in any order."""
        forest = self.forest
        if not may_be_training(forest, features.height):
            return False
        reached = np.zeros(len(forest.left), np.int64)
        for _, block in self._blocks(features):
            leaves = np.empty((block.rows, forest.trees), np.int32)
            self._walk(block, leaves=leaves)
            np.add.at(reached, leaves.ravel(), 1)

        def sample() -> tuple[NDArray[np.int32], NDArray[np.intp]]:
            rows = features.sample(min(features.height, SAMPLED_ROWS), seed=0)
            outputs = self.predict(rows) if forest.classes else np.zeros((rows.height, 1))
            decided = outputs.argmax(axis=1) if forest.outputs > 1 else outputs[:, 0] > 0.5
            return self.leaves(rows), decided.astype(np.intp)

        return matches_training(forest, reached, sample)

    def explain(
        self,
        features: pl.DataFrame,
        *,
        id: str | None = None,
        logged: Any = None,
        unparsed: str | Mapping[str, str] | None = None,
        explained_class: str | None = None,
        method: Method = "paths",
    ) -> Explanation:
        """One row. A multiclass model explains the likeliest class unless another is named.

        `logged` is the model's own output, or every class's. `unparsed` is the text that was sent
        for numeric features, as `Rows` holds it.
        """
        forest = self.forest
        sent, row = self._row(features)
        by_shapley = self._by_shapley(method)
        leaves, found = (
            np.empty((1, forest.trees), np.int32),
            np.zeros((1, len(row), forest.outputs)),
        )
        sums, block = np.zeros((1, forest.outputs)), Block(len(row), 1)
        block.values[:, 0] = row
        if forest.mixture:
            found = self._mixed(forest.mixture, block, by_shapley, leaves)
            block.values[:, 0] = row
            margins = self._outputs(block)
        else:
            self._add_contributions(block, found, sums, leaves)
            margins = forest.intercept + sums / self._divisor
        block.values[:, 0] = row
        outputs = (self._outputs(block) if forest.calibration else linked(margins, forest.link))[0]
        output = self._output(outputs, explained_class)

        sent |= json.loads(unparsed) if isinstance(unparsed, str) else unparsed or {}
        if by_shapley and not forest.mixture:
            shares = self._shapley.values(row[:, None], output)[0]
        else:
            shares = found[0, :, output] / self._divisor
        order = np.argsort(-np.abs(shares), kind="stable")
        names = self._names
        fields = {
            "id": id,
            "method": "terms" if forest.linear else method,
            "explained_class": forest.classes[output - forest.outputs] if forest.classes else None,
            "prediction": margins[0, output],
            "logged": logged if np.ndim(logged) == 0 else logged[output],
            "base": (self._shapley_base if by_shapley else self.base)[output],
            "contributions": [
                {"feature": names[i], "value": sent.get(names[i]), "contribution": share}
                for i, share in zip(order.tolist(), shares[order].tolist(), strict=True)
            ],
            "paths": [] if forest.linear else self._paths(row, leaves[0], output),
        }
        if scale := forest.scale:
            beside = "probability" if forest.classes else "predicted_value"
            fields |= {"scale": scale, beside: outputs[output]}
        return Explanation.model_validate(fields)

    def whole_rules(self, features: pl.DataFrame, trees: list[int]) -> list[str]:
        """One row's rules in these trees, with no list cut short."""
        leaves = self.leaves(features)[0, trees]
        return self._writer.rules(self._row(features)[1], leaves, whole=True) if trees else []

    def _paths(self, row: Floats, leaves: NDArray[np.int32], output: int) -> list[dict[str, Any]]:
        forest = self.forest
        trees, column = forest.trees_of(output)
        if mixture := forest.mixture:
            terms = np.repeat([p.linear for p in mixture.parts], [p.trees for p in mixture.parts])
            trees = trees[~terms[trees]]
        own = leaves[trees]
        paths = zip(
            trees.tolist(),
            self._writer.rules(row, own),
            forest.value[own, column].tolist(),
            forest.support[own].tolist() if self._counted else [None] * len(own),
            strict=True,
        )
        return [{"tree": t, "rule": r, "value": v, "support": s} for t, r, v, s in paths]

    def _by_shapley(self, method: Method) -> bool:
        """A linear model's terms are its Shapley values already."""
        if method not in get_args(Method):
            raise InvalidInputError(f"`method` is one of {list(get_args(Method))}, not {method!r}.")
        return method == "shap" and not self.forest.linear

    def _add_contributions(
        self,
        block: Block,
        found: Floats,
        sums: Floats = _NO_SUMS,
        leaves: NDArray[np.int32] = _NO_LEAVES,
    ) -> None:
        # Walking spends the block's values.
        terms = self._lines.terms(block.filled) if self._lines.features else None
        self._walk(block, sums, leaves, found)
        if terms is not None:
            found[:, self._lines.features] += terms
            if len(sums):
                sums += terms.sum(axis=1)

    def _mixed(
        self,
        mixture: Mixture,
        block: Block,
        by_shapley: bool,
        leaves: NDArray[np.int32] = _NO_LEAVES,
    ) -> Floats:
        """Contributions to each member's margin, carried through its link."""
        intercepts, _, places = self._members
        bases = self._shapley.base.reshape(intercepts.shape) if by_shapley else self._member_bases
        found = np.zeros((block.rows, len(self._names), intercepts.size))
        terms = self._lines.member_terms(block.filled) if self._lines.features else None
        if by_shapley:
            for place in np.unique(places).tolist():
                found[:, :, place] = self._shapley.values(block.filled, place)
        if len(leaves) or not by_shapley:
            self._walk(block, _NO_SUMS, leaves, _NO_CONTRIBUTIONS if by_shapley else found, places)
        found = found.reshape(*found.shape[:2], *intercepts.shape)
        if terms is not None:
            found[:, self._lines.features] += terms
        return mixture.carried(bases, found)

    def _member_margins(self, block: Block) -> Floats:
        intercepts, divisors, tree_output = self._members
        margins = intercepts + (self._lines.margins(block.filled) if self._lines.features else 0)
        sums = np.zeros((block.rows, intercepts.size))
        self._walk(block, sums, tree_output=tree_output)
        return np.asarray(margins + sums.reshape(-1, *intercepts.shape) / divisors)

    def _outputs(self, block: Block) -> Floats:
        forest, margins = self.forest, self._member_margins(block)
        if forest.mixture:
            return forest.mixture.outputs(margins)
        if forest.calibration:
            return forest.calibration.outputs(margins, forest.link)
        return linked(margins[:, 0], forest.link)

    def _output(self, outputs: Floats, explained_class: str | None) -> int:
        choices = self.forest.classes[-self.forest.outputs :]
        if explained_class is None:
            return int(outputs.argmax())
        if explained_class not in choices:
            raise InvalidInputError(f"The classes that can be explained are {list(choices)}.")
        return choices.index(explained_class)

    def _row(self, features: pl.DataFrame) -> tuple[dict[str, Any], Floats]:
        """The values as an explanation shows them, and as the trees compare them."""
        if features.height != 1:
            raise InvalidInputError(f"An explanation is of one row, not {features.height}.")
        given = features.row(0, named=True)
        self._require(given)
        sent, row = {}, []
        for name, codes in zip(self._names, self._codes, strict=True):
            value: Any = given.get(name)
            if codes and isinstance(value, str | int):
                value = scalar_text(value) or None
            elif value is not None and (codes or not isinstance(value, str | float | int)):
                value = category_text(features.get_column(name)).item()
            if codes:
                row.append(codes.code(value))
            else:
                row.append(number(value) if isinstance(value, str | None) else value)
            if isinstance(value, float) and not math.isfinite(value):
                value = None if math.isnan(value) else str(value)
            sent[name] = value
        return sent, np.array(row, np.float64)

    def _require(self, present: Mapping[str, Any]) -> None:
        if absent := [self._names[i] for i in self._used if self._names[i] not in present]:
            raise InvalidInputError(
                f"The model needs the columns {absent[:10]}, which the table does not have."
            )

    def _blocks(self, features: pl.DataFrame) -> Iterator[tuple[slice, Block]]:
        """The block is reused, so each must be walked before the next is taken."""
        given = {column.name: column for column in features.get_columns()}
        self._require(given)
        columns = {}
        for index in self._used:
            column, codes = given[self._names[index]], self._codes[index]
            columns[index] = codes.of(column) if codes else as_numbers(column)
        block = Block(len(self._names), min(self._block_rows, features.height))
        for start in range(0, features.height, self._block_rows):
            block.rows = min(self._block_rows, features.height - start)
            rows = slice(start, start + block.rows)
            for index, values in columns.items():
                block.values[index, : block.rows] = values[rows]
            yield rows, block

    def _walk(
        self,
        block: Block,
        sums: Floats = _NO_SUMS,
        leaves: NDArray[np.int32] = _NO_LEAVES,
        contributions: Floats = _NO_CONTRIBUTIONS,
        tree_output: NDArray[np.int32] | None = None,
    ) -> None:
        nodes, *cuts = self._tables
        outputs = self.forest.tree_output if tree_output is None else tree_output
        trees = (nodes, self._roots, outputs, self.forest.value, *cuts)
        walk(*trees, *block.arrays, block.rows, sums, leaves, contributions)

    @cached_property
    def _members(self) -> tuple[Floats, Floats, NDArray[np.int32]]:
        """Their intercepts and divisors, and each tree's place among all of their outputs."""
        forest = self.forest
        members: tuple[Member | Part, ...]
        if forest.mixture:
            members = forest.mixture.parts
        elif forest.calibration:
            members = forest.calibration.members
        else:
            return forest.intercept[None], np.array(float(self._divisor)), forest.tree_output
        sizes = np.array([member.trees for member in members])
        places = forest.tree_output + forest.outputs * np.repeat(np.arange(len(sizes)), sizes)
        places = places.astype(np.int32)
        places.flags.writeable = False
        divisors = sizes[:, None] * 1.0 if forest.averaged else np.array(1 / len(sizes))
        divisors = np.array(1.0) if forest.mixture else divisors
        return np.array([member.intercept for member in members]), divisors, places

    @cached_property
    def _member_bases(self) -> Floats:
        intercepts, _, places = self._members
        roots = np.bincount(places, self.forest.value[self._roots, 0], intercepts.size)
        return np.asarray(intercepts + roots.reshape(intercepts.shape))

    @cached_property
    def _shapley_base(self) -> Floats:
        base, mixture = self._shapley.base, self.forest.mixture
        return mixture.outputs(base.reshape(1, len(mixture.parts), -1))[0] if mixture else base

    @cached_property
    def _shapley(self) -> Shapley:
        trees = WeightedTrees(*(getattr(self.forest, name) for name in WeightedTrees._fields))
        if self.forest.mixture:
            intercepts, _, places = self._members
            trees = trees._replace(tree_output=places, intercept=intercepts.ravel())
        return Shapley(trees._replace(cover=trees.cover.copy()), self._tables, len(self._used))

    @cached_property
    def _tables(self) -> tuple[NDArray[Any], ...]:
        forest = self.forest
        return node_records(forest), forest.cut_starts, keys_of(forest.cuts), forest.missing_right

    @cached_property
    def _writer(self) -> RuleWriter:
        return RuleWriter(self.forest)
