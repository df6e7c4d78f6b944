"""The strength of pairs: Friedman and Popescu's H (2008), over the variance of the whole output.

Over the pair's own variance, as in their paper, two features that barely matter can rank first.
"""

from itertools import combinations

import numpy as np
import polars as pl

from firetower.contract.results.xray import Interaction, Interactions
from firetower.stats.summaries import Floats
from firetower.trees.explaining.engine import ForestEngine
from firetower.xray.context import XRayContext

_MOST_FEATURES = 8
_MOST_PAIRS = 10
_POINTS = 500
_BACKGROUND = 6
_NEGLIGIBLE = 1e-9


def interactions(context: XRayContext) -> Interactions:
    has_trees = context.source != "additive"
    shares = _of_trees(context) if has_trees else _of_additive(context)
    strongest = sorted(shares.items(), key=lambda item: -item[1])[:_MOST_PAIRS]
    return Interactions(
        source=context.source,
        pairs=[Interaction(features=pair, share=s) for pair, s in strongest if s > _NEGLIGIBLE],
    )


def _of_trees(context: XRayContext) -> dict[tuple[str, str], float]:
    names = [name for name, size in context.contributions.items() if size > 0][:_MOST_FEATURES]
    engine = context.engine
    everything, random = context.sample.everything, np.random.default_rng(0)
    chances = everything.weights / everything.weights.sum()
    count = context.affordable(_POINTS)
    points = np.repeat(random.choice(len(chances), count, p=chances), 2 * _BACKGROUND)
    # Each point has background rows of its own, so that their noise averages out.
    background = context.features[random.choice(len(chances), len(points), p=chances)]

    def effect(*held: str) -> Floats:
        """(points, 2, outputs): partial dependence over each half of the background."""
        own = (context.features.get_column(n).alias("").gather(points).alias(n) for n in held)
        table = background.with_columns(own)
        margins = _margins(engine, table)
        means = margins.reshape(count, 2, _BACKGROUND, -1).mean(axis=2)
        return np.asarray(means - means.mean(axis=0))

    part = context.thinned(everything, 4 * count)
    variance = part.variance(_margins(engine, context.features[part.rows]))
    if variance <= 0:
        return {}
    single, neither, shares = {name: effect(name) for name in names}, effect(), {}
    for first, second in combinations(names, 2):
        joint = effect(first, second) - single[first] - single[second] + neither
        # Squaring one estimate would count its noise; the product of independent ones does not.
        shares[first, second] = float((joint[:, 0] * joint[:, 1]).sum() / count / variance)
    return shares


def _margins(engine: ForestEngine, table: pl.DataFrame) -> Floats:
    """Before the link function, whose bend would make every pair seem to interact."""
    margins = engine.margins(table)
    # Adding one amount to every class's margin changes no probability.
    shared = margins.mean(axis=1, keepdims=True) if engine.forest.link == "softmax" else 0
    return np.asarray(margins - shared)


def _of_additive(context: XRayContext) -> dict[tuple[str, str], float]:
    if context.task == "multiclass":
        _ = context.engine  # its additive model has no pairs
    model, (axes, codes), part = context.of_scores.model, context.modelled, context.split[1]
    codes = codes[:, part.rows]
    variance = part.variance(model.margins(codes)) or 1.0
    return {
        (axes[t[0]].feature, axes[t[1]].feature): part.variance(model.term(t, codes)) / variance
        for t in model.terms
        if len(t) == 2
    }
