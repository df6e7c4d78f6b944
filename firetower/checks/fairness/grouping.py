"""Which group each row is in, for each sensitive attribute and each intersection."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import prod

import numpy as np
import polars as pl

from firetower.checks.baseline import Baseline
from firetower.checks.columns import Groups, RowRule
from firetower.contract.settings.schema import Group, Schema
from firetower.stats.summaries import OVERFLOW, Floats, Integers, SparseSums, Summary, factorise
from firetower.tables.decisions import group_labels
from firetower.tables.rows import Rows
from firetower.tables.values.bands import band_edges
from firetower.trees.vocabulary import Vocabulary

OTHER = "(other)"
"""The groups beyond the most that a summary names, or a detector watches."""

_AND = " & "
_LONGEST_NAME = 200
_MOST_CROSSED = 3
_MOST_WATCHED = 30
_FEW_GROUPS = 32
_FEW_COMBINATIONS = 256

Coded = tuple[list[str], Integers]


@dataclass(frozen=True)
class Grouping:
    attributes: tuple[Group, ...]

    @property
    def names(self) -> list[str]:
        return [attribute.name for attribute in self.attributes]

    @property
    def name(self) -> str:
        return _AND.join(self.names)

    @property
    def reference(self) -> str | None:
        names = [attribute.reference for attribute in self.attributes]
        return None if None in names else _AND.join(str(name)[:_LONGEST_NAME] for name in names)


def groupings(schema: Schema) -> list[Grouping]:
    """Each attribute and each pair. Three attributes are also crossed all together."""
    sizes = (1, 2, 3) if len(schema.groups) == _MOST_CROSSED else (1, 2)
    return [Grouping(chosen) for size in sizes for chosen in combinations(schema.groups, size)]


def grouping_cache_key(baseline: Baseline) -> list[object]:
    """The reference's groups decide a row's key. Sums under two keys add up, but never cancel."""
    in_reference = {name: sorted(own) for name, own in baseline.prepared(_reference_groups).items()}
    groups = [(group.name, group.bands, group.true_false) for group in baseline.schema.groups]
    return [groups, RowRule(in_reference)]


class Assignment:
    """Which groups some rows are in.

    Where the attributes have few combinations, rows are summed once by combination, and each
    grouping adds those sums up.
    """

    def __init__(self, baseline: Baseline, rows: Rows) -> None:
        self._schema, self._in_reference = baseline.schema, baseline.prepared(_reference_groups)
        self._attributes = _attributes(baseline, rows)
        self._combinations: Groups | None = None
        sizes = [len(names) for names, _ in self._attributes.values()]
        if len(sizes) > 1 and (count := prod(sizes)) <= _FEW_COMBINATIONS:
            combined = np.zeros(len(rows), np.int64)
            of_combinations = np.unravel_index(np.arange(count), sizes)
            for name, own in zip(self._attributes, of_combinations, strict=True):
                names, codes = self._attributes[name]
                combined *= len(names)
                combined += codes
                self._attributes[name] = names, own
            self._combinations = Groups(combined, count)

    def sums(self, kind: str, sum_by: Callable[[Groups], Floats]) -> Summary:
        """A part `kind:grouping` for each grouping. `sum_by` gives a row for each group.

        A key is the name after a digit that sorts the reference's groups first, so that a flood of
        new values never pushes them out of a bounded summary.
        """
        summary = {}
        combined = None if self._combinations is None else sum_by(self._combinations)
        for grouping, (names, codes) in _crossed(self._schema, self._attributes):
            known = self._in_reference[grouping.name]
            keys, places = factorise(np.array(["01"[name not in known] + name for name in names]))
            if combined is None:
                in_order = (places == np.arange(len(places))).all()
                table = sum_by(Groups(codes if in_order else places.take(codes), len(keys)))
            else:
                table = np.zeros((len(keys), combined.shape[1]))
                np.add.at(table, places.take(codes), combined)
            summary[f"{kind}:{grouping.name}"] = SparseSums(keys, table).occupied()
        return summary


class LargestGroups:
    """An attribute's largest groups in the reference, and then `OTHER`."""

    def __init__(self, baseline: Baseline, attribute: Group) -> None:
        self._attribute = attribute
        self._known = baseline.prepared(_reference_values)[attribute.name]
        names, codes = _encode(group_labels(baseline.reference, attribute), self._known)
        sizes = np.bincount(codes)
        largest = np.argsort(-sizes, kind="stable")[:_MOST_WATCHED]
        self.names = [*(names[index] for index in largest), OTHER]
        self.rows: list[int] = sizes[largest].tolist()
        # The last place is for -1, the code of a value that the reference lacks.
        self._places = np.full(len(names) + 1, len(largest))
        self._places[largest] = np.arange(len(largest))

    def codes(self, rows: Rows) -> Integers:
        return self._places.take(self._known.codes(group_labels(rows, self._attribute)))


def by_name(*parts: SparseSums) -> dict[str, Floats]:
    """Each group's sums, over parts that `Assignment` keyed."""
    named: dict[str, Floats] = {}
    for summed in parts:
        for key, sums in zip(summed.keys.tolist(), summed.sums, strict=True):
            name = OTHER if key == OVERFLOW else key[1:]
            named[name] = named[name] + sums if name in named else sums
    return named


def reading_order(name: str) -> list[tuple[float, float, str]]:
    """A key that sorts bands and whole numbers by value, and then other names as text.

    >>> sorted([">=100", "100", "other", "25-100", "<25", "9"], key=reading_order)
    ['<25', '9', '25-100', '100', '>=100', 'other']
    """

    def edges(part: str) -> tuple[float, float]:
        return (float(part),) * 2 if part.isdecimal() else band_edges(part) or (np.inf, np.inf)

    return [(*edges(part), part) for part in name.split(_AND)]


def memberships(baseline: Baseline, rows: Rows) -> Iterator[tuple[Grouping, Coded]]:
    """For each grouping, the names of its groups and each row's index among them."""
    return _crossed(baseline.schema, _attributes(baseline, rows))


def _attributes(baseline: Baseline, rows: Rows) -> dict[str, Coded]:
    known = baseline.prepared(_reference_values)
    return {
        group.name: _encode(group_labels(rows, group), known[group.name])
        for group in baseline.schema.groups
    }


def _crossed(schema: Schema, attributes: dict[str, Coded]) -> Iterator[tuple[Grouping, Coded]]:
    for grouping in groupings(schema):
        yield grouping, _cross([attributes[attribute.name] for attribute in grouping.attributes])


def _encode(values: pl.Series, known: Vocabulary) -> Coded:
    codes = known.codes(values)
    names = known.names
    if (new := codes < 0).any():
        unseen = values.alias("").filter(new)
        distinct = Vocabulary(unseen.unique().to_list())
        codes[new] = len(names) + distinct.codes(unseen)
        names = names + distinct.names
    present, codes = _occupied(codes, len(names))
    return [names[index][:_LONGEST_NAME] for index in present], codes


def _occupied(codes: Integers, count: int) -> tuple[Sequence[int], Integers]:
    """Renumbers the groups that have rows. Among a few, carrying empty ones costs less."""
    if count <= _FEW_GROUPS:
        return range(count), codes
    present, codes = factorise(codes)
    return present.tolist(), codes


def _cross(attributes: Sequence[Coded]) -> Coded:
    names, codes = attributes[0]
    for more, more_codes in attributes[1:]:
        codes = codes * len(more)
        codes += more_codes
        pairs, codes = _occupied(codes, len(names) * len(more))
        split = (divmod(pair, len(more)) for pair in pairs)
        names = [names[first] + _AND + more[second] for first, second in split]
    return names, codes


def _reference_values(baseline: Baseline) -> dict[str, Vocabulary]:
    labels = (group_labels(baseline.reference, group) for group in baseline.schema.groups)
    return {own.name: Vocabulary(own.alias("").unique().sort().to_list()) for own in labels}


def _reference_groups(baseline: Baseline) -> dict[str, frozenset[str]]:
    return {
        grouping.name: frozenset(names[index] for index in np.flatnonzero(np.bincount(codes)))
        for grouping, (names, codes) in memberships(baseline, baseline.reference)
    }
