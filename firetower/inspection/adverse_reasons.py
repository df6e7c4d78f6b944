"""What counted against the favourable decision, ranked, in the user's codes and wording."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.contract.errors import InvalidInputError
from firetower.contract.results.explanations import AdverseReason, Explanation, Method
from firetower.contract.settings.schema import Schema
from firetower.stats.summaries import Floats
from firetower.tables.problems import Mask, listing
from firetower.trees.explaining.engine import ForestEngine

EXPORTED = 4
"""Regulation B's commentary holds that more than four reasons are unlikely to help."""
# What is left where contributions cancel, as a share of the row's largest.
_ROUNDING = 1e-9
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def has_favourable(schema: Schema) -> bool:
    return schema.options.favourable is not None


def how_to_set_favourable(schema: Schema) -> str:
    choices = listing(schema.class_names or ("higher", "lower"))
    return (
        f"Adverse reasons need the option `favourable`: which of {choices} people want. Set it at "
        "registration, with model.edit(favourable=...) or in the settings file."
    )


class AdverseReasons:
    """A group's features count by their sum, so one in the row's favour offsets another."""

    def __init__(self, schema: Schema, engine: ForestEngine) -> None:
        if not has_favourable(schema):
            raise InvalidInputError(how_to_set_favourable(schema))
        self._schema, self._engine = schema, engine
        self._names = engine.forest.feature_names
        place = {name: index for index, name in enumerate(self._names)}
        given = schema.options.reason_codes
        coded = {name for own in given.values() for name in own.features}
        alone = [name for name in self._names if name not in coded]
        self._codes = [*given, *[None] * len(alone)]
        self._texts = [*(own.text or ", ".join(own.features) for own in given.values()), *alone]
        self._members = [[place[name] for name in own.features] for own in given.values()]
        self._members += [[place[name]] for name in alone]
        wants_higher = schema.favourable == 1 or schema.options.favourable == "higher"
        self._against = -1.0 if wants_higher or schema.task == "multiclass" else 1.0
        """The sign of a contribution that counts against."""

    def _shares(self, features: pl.DataFrame, found: Floats, decided: Floats) -> Floats:
        """From (rows, features, outputs). Among several classes, to the favourable one's lead."""
        if self._schema.task != "multiclass":
            return found[:, :, 0]
        favourable, outputs = self._schema.favourable, self._engine.predict(features)
        outputs[:, favourable] = -np.inf
        is_rival = ~np.isnan(decided) & (decided != favourable)
        rival = np.where(is_rival, decided, outputs.argmax(axis=1)).astype(np.intp)
        return np.asarray(found[:, :, favourable] - found[np.arange(len(found)), :, rival])

    def _ranked(self, shares: Floats) -> tuple[NDArray[np.intp], Floats]:
        """Each row's groups from the most adverse, and their sums, or NaN if not adverse."""
        starts = np.cumsum([0, *map(len, self._members[:-1])])
        sums = np.add.reduceat(shares[:, np.concatenate(self._members)], starts, axis=1)
        order = np.argsort(-self._against * sums, axis=1, kind="stable")
        sums = np.take_along_axis(sums, order, axis=1)
        least = _ROUNDING * np.abs(shares).max(axis=1, keepdims=True)
        return order, np.where(self._against * sums > least, sums, np.nan)

    def of(
        self, features: pl.DataFrame, explanation: Explanation, method: Method
    ) -> list[AdverseReason]:
        if explanation.withheld:
            return []
        names, decision = self._schema.class_names, explanation.decision
        decided = np.array([names.index(decision) if decision in names else np.nan], np.float64)
        shares = self._shares(features, self._engine.contributions(features, method)[1], decided)
        (order,), (sums,) = self._ranked(shares)
        values = {part.feature: part.value for part in explanation.contributions}
        reasons = []
        for group, total in zip(order[~np.isnan(sums)].tolist(), sums.tolist(), strict=False):
            members = sorted(self._members[group], key=lambda at: -self._against * shares[0, at])
            own = [self._names[index] for index in members]
            reasons.append(
                AdverseReason(
                    code=self._codes[group],
                    text=self._texts[group],
                    feature=own[0],
                    value=values[own[0]],
                    features=own,
                    contribution=total,
                )
            )
        return reasons

    def columns(
        self, features: pl.DataFrame, found: Floats, decided: Floats, followed: Mask | None
    ) -> dict[str, pl.Series]:
        """For an export. `found` holds the contributions, as the engine gives them."""
        order, sums = self._ranked(self._shares(features, found, decided))
        if followed is not None:
            sums[~followed] = np.nan
        lacking = ((0, 0), (0, max(EXPORTED - sums.shape[1], 0)))
        order, sums = np.pad(order, lacking), np.pad(sums, lacking, constant_values=np.nan)
        codes, texts = _not_formulas(self._codes), _not_formulas(self._texts)
        columns: dict[str, pl.Series] = {}
        for rank in range(EXPORTED):
            groups = pl.Series(order[:, rank]).set(pl.Series(np.isnan(sums[:, rank])), None)
            columns |= {
                f"adverse_code:{rank + 1}": codes.gather(groups),
                f"adverse_reason:{rank + 1}": texts.gather(groups),
                f"adverse_contribution:{rank + 1}": pl.Series(sums[:, rank], nan_to_null=True),
            }
        return columns


def _not_formulas(texts: list[str] | list[str | None]) -> pl.Series:
    """Reasons are merged into letters from spreadsheets, which would run such text."""
    return pl.Series(texts, dtype=pl.String).str.replace(_FORMULA, "'${1}")
