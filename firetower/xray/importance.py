"""How much the model rests on each feature."""

import numpy as np

from firetower.contract.results.base import Estimate
from firetower.contract.results.xray import FeatureImportance, Importance
from firetower.xray.context import XRayContext
from firetower.xray.performance import HEADLINE, LOSSES, Measure

_MOST_LISTED = 100
_MOST_SHUFFLED = 20
_SHUFFLED_ROWS = 3_000
_SHUFFLES = 3


def importance(context: XRayContext) -> Importance:
    sizes, shares = _contributions(context), reliance(context)
    names = list(sizes)[:_MOST_LISTED]
    has_trees = context.source != "additive"
    shuffled = (
        permutation(context, names[:_MOST_SHUFFLED]) if has_trees and context.has_labels else {}
    )
    return Importance(
        source=context.source,
        metric=HEADLINE[context.task] if shuffled else None,
        features=[
            FeatureImportance(
                feature=name,
                share=shares[name],
                contribution=sizes[name],
                permutation=shuffled.get(name),
            )
            for name in names
        ],
    )


def reliance(context: XRayContext) -> dict[str, float]:
    """Each feature's share of all contributions, the largest first."""
    sizes = _contributions(context)
    total = sum(sizes.values()) or 1.0
    return {name: size / total for name, size in sizes.items()}


def _contributions(context: XRayContext) -> dict[str, float]:
    if context.source != "additive":
        return context.contributions
    model, (axes, codes), part = context.of_scores.model, context.modelled, context.split[0]
    sizes = {}
    for index, axis in enumerate(axes):
        own = sum(model.term(t, codes[:, part.rows]) / len(t) for t in model.terms if index in t)
        sizes[axis.feature] = float(part.mean(np.abs(own)).sum())
    return dict(sorted(sizes.items(), key=lambda item: -item[1]))


def permutation(
    context: XRayContext, names: list[str], shuffles: int = _SHUFFLES
) -> dict[str, Estimate]:
    """Breiman's permutation importance. The interval allows for the choice of rows."""
    part = context.thinned(context.labelled, context.affordable(_SHUFFLED_ROWS))
    evaluator, metric = context.evaluator(part), HEADLINE[context.task]
    table = context.features[np.tile(part.rows, shuffles)]
    intact = evaluator.measures(context.engine.predict(table.head(len(part))))[metric]
    # Sampling weights call for donors in proportion to their weight, which a shuffle is not.
    chances = part.weights / part.weights.sum()
    random, found = np.random.default_rng(0), {}
    for name in names:
        donors = np.concatenate([_donors(chances, random) for _ in range(shuffles)])
        shuffled = table.get_column(name).alias("").gather(donors).alias(name)
        outputs = context.engine.predict(table.with_columns(shuffled))
        measures = [evaluator.measures(own)[metric] for own in np.split(outputs, shuffles)]
        values, influences = zip(*measures, strict=True)
        broken = Measure(float(np.mean(values)), np.mean(influences, axis=0))
        found[name] = evaluator.difference(
            *((broken, intact) if metric in LOSSES else (intact, broken))
        )
    return found


def _donors(chances: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A systematic sample in random order: with equal chances, a permutation."""
    marks = (np.arange(len(chances)) + random.uniform(0.01, 0.99)) / len(chances)
    return random.permutation(np.searchsorted(np.cumsum(chances), marks))
