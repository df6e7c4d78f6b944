"""Whether labels are missing because of their value, so that those which came would mislead."""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from firetower.alerting.labels import bias
from firetower.alerting.log.steps import Steps
from firetower.checks.baseline import Baseline
from firetower.checks.concept_drift.change_tests import concept_tolerance
from firetower.stats import empirical
from firetower.stats.kernels import LARGEST
from firetower.stats.summaries import Floats
from firetower.tables.rows import Rows

_RECENT, _LONGEST = 2, -2  # of the windows
_WILD = 100  # standard deviations: one absurd score must not fill the windows for good


class _Outcomes:
    """What the reference says of each class's indicator, or of the value, and of its score."""

    def __init__(self, baseline: Baseline) -> None:
        count = len(baseline.schema.classes)
        self._classes = np.arange(1 if count == 2 else 0, count)
        rows = baseline.completed_reference
        rows = rows.filter(rows.facts["label"].is_not_null())
        self._source = "prediction" if rows.facts["output"].null_count() else "output"
        self.width = max(len(self._classes), 1)
        self._range = (0.0, 1.0)
        if not count and len(rows):
            values = rows.facts["label"].to_numpy().clip(-LARGEST, LARGEST)
            self._range = tuple(np.quantile(values, [0.01, 0.99]))
        self._mean, self._spread = np.zeros((2, 1, self.width)), np.ones((2, 1, self.width))
        correlation = np.zeros(self.width)
        if len(rows):
            self._mean = np.nan_to_num(self._values(rows)).mean(axis=1, keepdims=True)
            self._spread = self.standardised(rows).std(axis=1, keepdims=True).clip(1e-12)
            correlation = self.standardised(rows).prod(axis=0).mean(axis=0)
        self.correlation = correlation
        mean, spread = self._mean[0, 0], self._spread[0, 0]
        self.unexplained = (1 - correlation**2).clip(bias.EXACT)
        tolerance = concept_tolerance(baseline) * (spread if count else np.sqrt(self.unexplained))
        low, high = ((end - mean) / spread for end in self._range)
        self.limits = np.column_stack([low, high, tolerance, self.unexplained])
        """By class: the least and the greatest outcome, the bias that concept drift tolerates, and
        the share of the outcome's variance that scores leave unexplained."""

    def standardised(self, rows: Rows) -> Floats:
        """Outcomes and scores, by row and class. One that is null counts as the mean."""
        return np.asarray(np.nan_to_num((self._values(rows) - self._mean) / self._spread))

    def _values(self, rows: Rows) -> Floats:
        both = []
        for name in ("label", self._source):
            values = rows.facts[name].to_numpy().reshape(len(rows), -1)
            if len(self._classes) and name != "output":
                values = np.where(np.isnan(values), np.nan, values == self._classes)
            both.append(values.clip(*self._range) if name == "label" else values)
        return np.array(both).clip(-LARGEST, LARGEST)


def _step_sums(steps: Steps, absent: NDArray[np.bool_], outcomes: _Outcomes) -> Floats:
    def by_step(values: NDArray[np.bool_] | Floats) -> Floats:
        return np.add.reduceat(values, steps.starts, dtype=np.float64)

    known = steps.rows.facts["label"].is_not_null().to_numpy()[:, None]
    labels, missing = by_step(known), by_step(absent[:, None])
    begins = absent & ~np.r_[False, absent[:-1]]
    begins[steps.starts] = absent[steps.starts]
    runs, rows = by_step(begins[:, None]), (labels + missing).clip(1)
    outcome, score = outcomes.standardised(steps.rows)
    score = score.clip(-_WILD, _WILD) * (known | absent[:, None])
    mean, scored = by_step(score) / rows, by_step(score * known)
    spread = labels * (by_step(score**2) / rows - mean**2).clip(0)
    # Neighbouring rows have like scores, so a run of missing labels tells less than its length.
    design_effect = (missing * (labels + 1) / rows / runs.clip(1)).clip(1, empirical.RUN_ROWS)
    sums = np.zeros((bias.SUMS, len(labels), outcomes.width))
    sums[bias.LABELS] = sums[bias.LABELS_VARIANCE] = labels
    sums[bias.MISSING], sums[bias.OUTCOME] = missing, by_step(outcome * known)
    sums[bias.SURPRISE] = (
        sums[bias.OUTCOME] - outcomes.correlation * scored
    ) / outcomes.unexplained
    sums[bias.GAP], sums[bias.GAP_PER_BIAS] = scored - labels * mean, spread * outcomes.correlation
    sums[bias.GAP_VARIANCE] = spread * missing / (rows - 1).clip(1) * design_effect
    return np.ascontiguousarray(sums.transpose(1, 2, 0))


def _scarce(windows: Floats, outcomes: _Outcomes) -> int:
    sums = np.moveaxis(windows, -1, 0)
    excess = outcomes.unexplained * sums[bias.SURPRISE] + outcomes.correlation * sums[bias.GAP]
    z = excess / np.sqrt(sums[bias.LABELS_VARIANCE] + bias.EXACT)
    return int(z.min(axis=0).argmin() if outcomes.width > 1 else -z.min() > z.max())


class LabelSelection(BaseModel):
    """Sums over the judged steps."""

    sums: list[list[list[float]]] = []
    """By window and class. The last window holds only steps that were not biased."""
    biased: bool = False
    scarce: int = 0
    """The class that most lacks labels. For a regressor, 0 for low values and 1 for high."""

    @property
    def labels(self) -> float:
        return self.sums[_LONGEST][0][bias.LABELS] if self.sums else 0

    @property
    def missing_share(self) -> float:
        usual = self.sums[_RECENT][0] if self.sums else [0.0] * bias.SUMS
        return usual[bias.MISSING] / max(usual[bias.LABELS] + usual[bias.MISSING], 1)

    def follow(
        self, steps: Steps, absent: NDArray[np.bool_], baseline: Baseline
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Move past the steps, and say of each whether leaving out absent labels may mislead.

        Suspected steps are cleared if the suspicion ends by being ruled out, or fades while still
        mild. So the second array says which answers rest on no later step.
        """
        outcomes, sums = baseline.prepared(_Outcomes), np.array(self.sums)
        if sums.shape != (
            shape := (len(empirical.SELECTION_WINDOWS) + 1, outcomes.width, bias.SUMS)
        ):
            sums = np.zeros(shape)
        by_step = _step_sums(steps, absent[: len(steps.rows)], outcomes)
        verdicts = bias.verdicts(
            by_step, sums, outcomes.limits, bias.SHOWN if self.biased else bias.NOTHING
        )
        final = (verdicts < bias.SUSPECTED) | (verdicts == bias.SHOWN)
        decided = np.flatnonzero(final)
        ends = np.r_[decided, len(verdicts)][decided.searchsorted(np.arange(len(verdicts)))]
        endings = np.r_[verdicts, bias.SHOWN][ends]
        faded = (endings == bias.NOTHING) & (verdicts[ends - 1] == bias.SUSPECTED)
        biased = (verdicts >= bias.SUSPECTED) & (endings != bias.RULED_OUT) & ~faded
        # Once labels count as unknown there is no evidence left to save by waiting.
        given_up = by_step[decided.max(initial=-1) + 1 :, 0, bias.MISSING].any()
        self.sums, self.biased = sums.tolist(), bool(verdicts[-1] == bias.SHOWN or given_up)
        self.scarce = _scarce(sums[:-1], outcomes)
        return biased, final
