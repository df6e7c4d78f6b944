"""A score no longer means what it meant in the reference.

Miscalibration that the reference already had is a figure in reports, not an incident.
"""

from functools import cached_property

import numpy as np

from firetower.checks.concept_drift.change_tests import ChangeTests, alternatives_for
from firetower.checks.concept_drift.changed_rows import Episode
from firetower.checks.concept_drift.descriptions import Comparison, unless_negligible
from firetower.checks.concept_drift.expectation.expected_outcome import (
    Classes,
    OutcomeModel,
    recalibration,
)
from firetower.checks.concept_drift.label_detector import OutcomeCusum
from firetower.checks.concept_drift.loss_rise import ExpectedLoss
from firetower.checks.concept_drift.quantities import quantities
from firetower.checks.concept_drift.segments.rules import ALL_ROWS
from firetower.checks.concept_drift.segments.selection import Segments
from firetower.checks.detector import Finding
from firetower.contract.alerts.incidents import Harm
from firetower.formatting import BRIEF, number
from firetower.stats import empirical
from firetower.stats.binning import Codes
from firetower.stats.summaries import Floats
from firetower.tables.rows import Rows


class Calibration(OutcomeCusum):
    name = kind = "calibration"
    budget_weight = 5

    def unavailable(self) -> str | None:
        if reason := super().unavailable():
            return reason
        if self.baseline.schema.options.score_kind == "rank":
            return "a rank score is no probability"
        return (
            None if self.reference.source == "output" else "the reference lacks the model's scores"
        )

    @cached_property
    def _model(self) -> OutcomeModel:
        return recalibration(self.baseline.schema, self.reference.rows, self.reference.weights)

    @cached_property
    def tests(self) -> ChangeTests:
        forecast = self.forecast(self.reference.rows, self.reference.codes)
        alternatives = alternatives_for(self.baseline, self.tolerance)
        return ChangeTests(self.reference, Segments(), alternatives, *forecast, self.budget)

    def forecast(self, rows: Rows, codes: Codes) -> tuple[Floats, Classes]:
        expectation = self._model.expect(rows, codes)
        return expectation.shares, self._model.classes(rows, expectation)

    def describe(self, episode: Episode, segment: int) -> Finding:
        if len(episode.rows) >= empirical.FEWEST_LABELS:
            return self._told(episode, empirical.RECALIBRATION_GAIN)[0]
        statement, advice = (
            self._change.capitalize(),
            " The rows are too few to try a recalibration.",
        )
        return episode.finding(ALL_ROWS, statement, advice, {}, public=statement, minor=True)

    def restate(self, finding: Finding, episode: Episode) -> tuple[Finding, float] | None:
        least = empirical.RECALIBRATION_GAIN
        if (finding.harm.loss or 0) > empirical.HARMLESS_LOSS:
            least /= empirical.CLEAR_CHANGE
        return self._told(episode, least) if len(episode.rows) >= empirical.FEWEST_LABELS else None

    @property
    def _outputs(self) -> str:
        return "scores" if self.baseline.schema.classes else "predictions"

    @property
    def _change(self) -> str:
        return f"{self._outputs} no longer mean what they did in the reference"

    def _told(self, episode: Episode, least_gain: float) -> tuple[Finding, float]:
        """Its harm is what a recalibration gains beyond the one that the reference called for."""
        schema, rows = self.baseline.schema, episode.rows
        scores = rows.facts["output"].to_numpy().reshape(len(rows), -1)
        truth = rows.facts["label"].to_numpy()[:, None]
        if len(schema.classes) > 2:
            truth = truth == np.arange(len(schema.classes))
        # Neighbouring rows share their luck, so each half is tried on a fit to the other.
        early, mended = np.arange(len(rows)) < len(rows) / 2, np.empty(scores.shape)
        for held in (early, ~early):
            model = recalibration(schema, rows.filter(~held), episode.weights[~held])
            mended[held] = self._recalibrated(model, rows.filter(held))
        forecasts = scores, self._recalibrated(self._in_season(rows), rows), mended
        as_is, as_then, as_now = (np.square(each - truth).sum(axis=1) for each in forecasts)
        before, after = episode.mean(as_is), episode.mean(as_now)
        gains = (min(as_is, as_then, key=episode.mean) - as_now) / max(after, before / 100, 1e-100)
        gain = episode.mean(gains)
        error = (episode.mean((gains - gain) ** 2) / episode.weights.sum()) ** 0.5

        name = "Brier score" if schema.classes else "mean squared error"
        statement = self._change.capitalize()
        advice = " That alone does not count as harm, though recalibrating them may help."
        if gain >= least_gain:
            advice = " Check how the labels are made; if they are right, recalibrate."
            best = number(unless_negligible(after, before), BRIEF)
            statement = (
                f"The {name} is {number(before, BRIEF)}, and would be {best} with recalibrated "
                f"{self._outputs}: {self._cause(episode, before - after)}"
            )
        rise = self.baseline.prepared(ExpectedLoss).rise(episode).whatever_the_inputs
        finding = episode.finding(
            *(ALL_ROWS, statement, advice),
            {"quantity": name, "before": before, "after": after, "gain": before - after},
            public=statement,
            badness=as_is - as_now,
            harm=Harm(loss=gain if gain >= least_gain else min(gain, empirical.HARMLESS_LOSS / 2)),
            # A loss that has risen is the harm, and this only a remedy. Else nobody need wake.
            minor=rise > empirical.HARMLESS_LOSS,
            ordinary=True,
        )
        return finding, error

    def _cause(self, episode: Episode, gain: float) -> str:
        """The squared bias is a part of the gain, and is named if it is most of it."""
        expectation = self._model.expect(episode.rows, self.codes(episode.rows))
        headline = next(quantities(self.baseline.schema, episode.rows, expectation))
        means = Comparison.of(headline, episode.weights)
        if (
            means.predicted is not None
            and abs(means.observed - means.predicted) > (gain / 2) ** 0.5
        ):
            return means.statement(against_model=True)
        return "they no longer mean what they did in the reference"

    def _in_season(self, rows: Rows) -> OutcomeModel:
        """What the outputs meant in the reference at this time of year."""
        expected = self.baseline.prepared(ExpectedLoss)
        if not expected.cycles.yearly:
            return self._model
        like = expected.same_season(rows)
        near = like > like.max() / 2
        if near.sum() < empirical.FEWEST_LABELS:
            return self._model
        known = self.reference
        return recalibration(self.baseline.schema, known.rows.filter(near), known.weights[near])

    def _recalibrated(self, model: OutcomeModel, rows: Rows) -> Floats:
        expectation = model.expect(rows, self.codes(rows))
        if expectation.mean is not None:
            return expectation.mean[:, None]
        return expectation.shares[:, 1:] if expectation.shares.shape[1] == 2 else expectation.shares
