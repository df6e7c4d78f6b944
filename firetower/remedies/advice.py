"""When to retrain: once the loss forgone by not doing so rivals what a retraining costs."""

from collections.abc import Callable
from datetime import datetime

from firetower.contract.results.base import Estimate
from firetower.contract.results.remedies import Remedy, RetrainAdvice
from firetower.formatting import BRIEF, number
from firetower.remedies.choice import MARGIN, surely_above
from firetower.remedies.wording import TOO_FEW
from firetower.stats import empirical
from firetower.stats.intervals import mapped

DEFAULT_COST_ROWS = 100
"""Unless `retrain_cost` is set, a retraining is worth a fresh model's loss on so many rows."""


def advise(
    retraining: Remedy,
    best: Remedy,
    *,
    loss: float,
    weight: float,
    cost: float | None,
    oldest: datetime | None,
    from_scratch: Callable[[], Estimate] | None,
) -> RetrainAdvice:
    """`weight` is that of all predictions since the change; `oldest` is the first time."""
    gain, training = retraining.gain.value or 0.0, retraining.training
    assert training is not None
    origin = "" if cost is not None else " unless you set retrain_cost"
    if cost is None:
        cost = DEFAULT_COST_ROWS * max(loss - max(gain, 0), 0)
        helps = surely_above(retraining.gain, MARGIN * loss)
    else:
        # Whoever has priced a retraining can bet on a gain that is only likely.
        doubt = gain - (retraining.gain.low or 0.0)
        helps = gain > max(MARGIN * loss, empirical.RETRAIN_SURENESS * doubt)
    forgone = mapped(retraining.gain, lambda value: value * weight)
    sums = f"{number(gain * weight, BRIEF)} so far, and a retraining costs {number(cost, BRIEF)}"
    if best.action == "mend_feed":
        advised, reason = False, "Mend the feed first: a new model would learn its fault."
    elif not helps:
        advised, reason = False, "Fresher rows do not clearly help."
    else:
        advised = gain * weight >= empirical.FORGONE_SHARE * cost
        reason = f"A fresher model would have spared a loss of {sums}{origin}."
        if advised and best.action not in ("keep", "retrain"):
            reason += f" It is not surely better than to {best.name}, which is simpler."
    wanted = advised or best.action == "retrain"
    too_few = wanted and from_scratch is not None and (from_scratch().value or 0.0) < 0
    return RetrainAdvice(
        advised=advised,
        reason=f"{reason} {TOO_FEW}" if too_few else reason,
        needs_older_rows=too_few,
        train_from=oldest if training.older_weight else training.start,
        training=training,
        forgone=forgone,
        cost=cost,
    )
