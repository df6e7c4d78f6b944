"""What a faulty text or vector does to predictions, which no stand-in for the model can say."""

import numpy as np

from firetower.checks.baseline import Baseline
from firetower.checks.harm.counterfactual import like_reference, output_spread, sample
from firetower.checks.surrogate.fitting import logged_values
from firetower.contract.alerts.incidents import Harm
from firetower.stats import empirical
from firetower.stats.intervals import Z
from firetower.stats.summaries import Floats
from firetower.tables.rows import Rows


def least_harm(baseline: Baseline, faulty: Rows, share: float) -> Harm:
    """Over all rows, of which `share` are faulty.

    Outputs must move by their Wasserstein distance, at least, to go from the reference's
    distribution to that of the faulty rows. For decisions that is the total variation distance.
    """
    if not faulty or not faulty.facts["weight"].sum():
        return Harm()
    faulty, usual = sample(faulty, empirical.IMPACT_ROWS), like_reference(baseline, faulty)

    def distance(column: str) -> float | None:
        now, then = (_known(logged_values(baseline, rows, column)) for rows in (faulty, usual))
        if not (len(now) and len(then)):
            return None
        chance = Z * np.sqrt(1 / len(now) + 1 / len(then)) * then.std(axis=0).sum()
        moved = sum(map(_wasserstein, now.T, then.T))
        # A bound of 0 says nothing, and must not pass for a measure of no harm.
        return float(share * (moved - chance)) if moved > chance else None

    schema, spread = (
        baseline.schema,
        baseline.prepared(output_spread) if baseline.schema.task else 0,
    )
    decisions = distance("prediction") if schema.classes else None
    outputs = distance("output") if spread else None
    return Harm(
        decisions=decisions and decisions / (2 if schema.task == "multiclass" else 1),
        outputs=outputs and outputs / spread,
    )


def _known(values: Floats) -> Floats:
    return np.asarray(values[np.isfinite(values).all(axis=1)])


def _wasserstein(first: Floats, second: Floats) -> float:
    levels = np.linspace(0, 1, 201)[1::2]
    now, then = (np.quantile(own, levels, method="inverted_cdf") for own in (first, second))
    return float(np.abs(now - then).mean())
