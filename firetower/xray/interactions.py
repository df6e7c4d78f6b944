"""The strength of pairs: Friedman and Popescu's H (2008), over the variance of the whole output.

Over the pair's own variance, as in their paper, two features that barely matter can rank first.
"""

from itertools import combinations

import numpy as np
import polars as pl

from firetower.contract.results.xray import Interaction, Interactions, PairShape
from firetower.formatting import value_text
from firetower.stats.summaries import Floats
from firetower.tables.values.spelling import time_literal
from firetower.trees.explaining.engine import ForestEngine
from firetower.xray.axes import natural_order
from firetower.xray.context import XRayContext

_MOST_FEATURES = 8
_MOST_PAIRS = 10
_POINTS = 500
_BACKGROUND = 6
_PAIRS_WITH_SHAPES, _SHAPE_BINS, _SHAPE_ROWS = 2, 12, 100
_NEGLIGIBLE = 1e-9


def interactions(context: XRayContext) -> Interactions:
    has_trees = context.source != "additive"
    shares = _of_trees(context) if has_trees else _of_additive(context)
    strongest = sorted(shares.items(), key=lambda item: -item[1])[:_MOST_PAIRS]
    pairs = [Interaction(features=pair, share=s) for pair, s in strongest if s > _NEGLIGIBLE]
    if has_trees:
        pairs[:_PAIRS_WITH_SHAPES] = [_with_shape(context, p) for p in pairs[:_PAIRS_WITH_SHAPES]]
    return Interactions(source=context.source, pairs=pairs)


def _with_shape(context: XRayContext, pair: Interaction) -> Interaction:
    """The pair's joint partial dependence, less each feature's own."""
    (first, rows), (second, columns) = (_grid(context, name) for name in pair.features)
    if not (rows and columns):
        return pair
    part = context.thinned(context.sample.everything, context.affordable(_SHAPE_ROWS))
    cells = np.indices((len(rows), len(columns), len(part))).reshape(3, -1)
    table = context.features[part.rows[cells[2]]].with_columns(
        own.alias("").gather(at).alias(own.name)
        for own, at in zip((first, second), cells, strict=False)
    )
    margins = _margins(context.engine, table).reshape(len(rows), len(columns), len(part), -1)
    joint = np.average(margins, axis=2, weights=part.weights)
    for side in (0, 1):
        joint = joint - joint.mean(axis=side, keepdims=True)
    output = int((joint**2).sum(axis=(0, 1)).argmax())
    shape = PairShape(
        features=pair.features,
        twin="scores",
        importance=float(np.abs(joint[:, :, output]).mean()),
        bins=(rows, columns),
        values=joint[:, :, output].tolist(),
    )
    named = context.class_among_several(output)
    return pair.model_copy(update={"shape": shape, "explained_class": named})


def _grid(context: XRayContext, name: str) -> tuple[pl.Series, list[str]]:
    """Values across a feature's range, or its commonest categories, and their names."""
    axis = context.axis(name)[0]
    if not axis.numeric:
        names = sorted(axis.bins[: min(axis.categories, _SHAPE_BINS)], key=natural_order)
        return pl.Series(name, names), names
    values = [at for at in axis.positions if at is not None]
    if len(values) > _SHAPE_BINS:
        values = [values[round(at)] for at in np.linspace(0, len(values) - 1, _SHAPE_BINS)]
    spell = time_literal if axis.temporal else value_text
    # The day, or three digits, where that tells the values apart.
    brief = [spell(v)[:10] if axis.temporal else spell(float(f"{v:.3g}")) for v in values]
    whole = not axis.temporal and not any(v % 1 for v in values)
    exact = whole or len(set(brief)) < len(values)
    return pl.Series(name, values), list(map(spell, values)) if exact else brief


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
