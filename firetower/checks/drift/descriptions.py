"""The plainest true statement of how a column's values differ from the reference's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.contract.disclosure import may_disclose
from firetower.formatting import number, percent, position, text
from firetower.stats import empirical
from firetower.stats.binning import FIRST_VALUE, UNSEEN, Codes
from firetower.stats.summaries import Floats

# Empirical, for wording only: lower names these two sooner, in place of a plainer statement.
_FAR_OUT, _CLEAR_SHIFT = 0.1, 0.2

Fault = Literal["stuck", "unit", "vanished", "renamed"]


@dataclass(frozen=True)
class Change:
    phrase: str
    """Follows the column's name."""
    evidence: dict[str, Any]
    size: float
    """Hellinger distance between the bins' shares."""
    fault: Fault | None = None
    """What it looks like, if not a change in the world. The order of the rows may say otherwise."""
    public: str | None = None
    """In place of a `phrase` that names a value which too few rows share."""
    bin: int = -1
    """The one that has vanished."""

    def statements(self, column: str) -> tuple[str, str]:
        """In full, and for the public."""
        return f"{column} {self.phrase}", f"{column} {self.public or self.phrase}"


@dataclass(frozen=True)
class Sampled:
    """A column's valid, known values."""

    values: NDArray[Any]
    bins: Codes
    weights: Floats
    shares: Floats
    whole: bool
    """Whether every row has such a value."""
    unseen: float = 0.0
    """The share of rows with a new category."""
    where: str = "in the reference"

    @classmethod
    def of(cls, values: pl.Series, codes: Codes, weights: Floats, size: int) -> Self:
        kept = (codes >= FIRST_VALUE) & (weights > 0)
        unseen = float(weights @ (codes == UNSEEN) / max(weights.sum(), 1e-300))
        bins, weights = codes[kept] - FIRST_VALUE, weights[kept]
        shares = np.bincount(bins, weights, size - FIRST_VALUE) / max(weights.sum(), 1e-300)
        numbers = np.zeros(0) if values.dtype == pl.String else values.to_numpy()[kept]
        return cls(numbers, bins, weights, np.minimum(shares, 1), bool(kept.all()), unseen)

    def between(self, low: float, high: float) -> float:
        return float(np.average((self.values >= low) & (self.values <= high), weights=self.weights))

    def quantile(self, level: float) -> float:
        equal = self.weights.min() == self.weights.max()
        weights = None if equal else self.weights
        return float(np.quantile(self.values, level, weights=weights, method="inverted_cdf"))


def _gaps(before: Sampled, after: Sampled) -> Floats:
    """For each bin, in standard deviations."""
    now, then = np.arcsin(np.sqrt([after.shares, before.shares]))
    return np.asarray(2 * np.abs(now - then))


def _shared(before: Sampled, after: Sampled, *values: float) -> bool:
    """Whether each is the value of enough rows to be named. A median or a bound is some row's."""
    counts = (np.sum(before.values == value) + np.sum(after.values == value) for value in values)
    return all(may_disclose(int(count)) for count in counts)


def _size(before: Sampled, after: Sampled) -> float:
    return float(np.linalg.norm(np.sqrt(after.shares) - np.sqrt(before.shares)) / np.sqrt(2))


def _share(
    before: Sampled,
    after: Sampled,
    what: str,
    then: float,
    now: float,
    *,
    unnamed: str | None,
    fault: Fault | None = None,
) -> Change:
    """`unnamed` stands for `what` in public, where that must not be named."""
    of = "rows" if before.whole and after.whole else "its known values"
    shares = f"in {percent(now)} of {of}, against {percent(then)} {before.where}"
    return Change(
        f"is {what} {shares}",
        {"values": what, "share": now, "reference_share": then},
        _size(before, after),
        fault,
        unnamed and f"is {unnamed} {shares}",
    )


def change_of_categories(before: Sampled, after: Sampled, names: Sequence[str]) -> Change:
    top = int(after.shares.argmax())
    lost = before.shares * (after.shares < before.shares * (1 - empirical.STUCK_SHARE) / 2)
    index, fault = int(_gaps(before, after).argmax()), cast(Fault | None, None)
    if after.unseen - before.unseen > lost.sum() / 2 > 0:
        index, fault = int(lost.argmax()), "renamed"
    elif (
        after.shares[top] >= empirical.STUCK_SHARE
        and 1 - after.shares[top] < (1 - before.shares[top]) / 5
    ):
        index, fault = top, "stuck"
    elif lost.max() >= empirical.OWN_BIN_SHARE:
        index, fault = int(lost.argmax()), "vanished"
    name = text(names[index]) if index < len(names) else "a rare category"
    then, now = float(before.shares[index]), float(after.shares[index])
    rows = int(np.sum(before.bins == index) + np.sum(after.bins == index))
    unnamed = None if may_disclose(rows) else "a rare category"
    change = _share(before, after, name, then, now, unnamed=unnamed, fault=fault)
    return replace(change, bin=FIRST_VALUE + index)


def scale_factor(before: Floats, after: Floats) -> float:
    """By how much the numbers' size and spread have both grown, or both shrunk; else 1."""
    before, after = (values[np.isfinite(values) & (values != 0)] for values in (before, after))
    if not len(before) or not len(after):
        return 1.0
    now, then = (
        np.array([np.median(np.abs(values)), np.ptp(np.quantile(values, [0.1, 0.9]))])
        for values in (after, before)
    )
    if not now.all() or not then.all():
        return 1.0
    return float(max((now / then).min(), (then / now).min(), 1.0))


def change_of_numbers(
    before: Sampled, after: Sampled, scores: Floats, *, temporal: bool = False
) -> Change:
    """`scores` are the bins' normal scores."""
    spelt = partial(position, temporal=temporal)
    median, old_median = after.quantile(0.5), before.quantile(0.5)
    then, now = before.between(median, median), after.between(median, median)
    if now >= 0.5 and now - then >= (1 - then) / 2 and now > then:
        unnamed = None if _shared(before, after, median) else "one value"
        return _share(
            before,
            after,
            spelt(median),
            then,
            now,
            unnamed=unnamed,
            fault="stuck" if now >= empirical.STUCK_SHARE else None,
        )

    gaps, moved = _gaps(before, after), after.shares - before.shares
    shift, stretch = abs(moved @ scores), abs(moved @ np.abs(scores))
    factor = scale_factor(before.values, after.values)
    rescaled = factor >= empirical.UNIT_CHANGE_FACTOR
    if shift > min(max(gaps.max() / 2, stretch), _CLEAR_SHIFT) and spelt(median) != spelt(
        old_median
    ):
        outside = 1 - after.between(before.values.min(), before.values.max())
        phrase = f"has a median of {spelt(median)}, against {spelt(old_median)} {before.where}"
        public = f"has a {'higher' if median > old_median else 'lower'} median than {before.where}"
        if outside >= _FAR_OUT:
            beyond = f", and {percent(outside)} of its values are outside the reference's range"
            phrase, public = phrase + beyond, public + beyond
        figures = {"median": median, "reference_median": old_median, "out_of_range_share": outside}
        # A season takes values just past the range; a change of unit takes them far.
        far = after.shares[0] + after.shares[-1] >= 0.5 or rescaled
        unnamed = None if _shared(before, after, median, old_median) else public
        return Change(phrase, dict(figures), _size(before, after), "unit" if far else None, unnamed)

    if rescaled:
        now, then = (np.median(np.abs(part.values[part.values != 0])) for part in (after, before))
        grown = now > then
        factor = float(f"{factor:.2g}")
        times = f"{number(factor)} times {'larger' if grown else 'smaller'}"
        phrase = f"has values about {times} than {before.where}"
        return Change(
            phrase, {"factor": factor if grown else 1 / factor}, _size(before, after), "unit"
        )

    index = int(gaps.argmax())
    inside = np.concatenate([part.values[part.bins == index] for part in (before, after)])
    if stretch > gaps[index] / 3 or not len(inside):
        low, high = before.quantile(0.25), before.quantile(0.75)
    else:
        low, high = float(inside.min()), float(inside.max())
    span = spelt(low) if low == high else f"between {spelt(low)} and {spelt(high)}"
    unnamed = None if _shared(before, after, low, high) else "within one range"
    then, now = before.between(low, high), after.between(low, high)
    return _share(before, after, span, then, now, unnamed=unnamed)
