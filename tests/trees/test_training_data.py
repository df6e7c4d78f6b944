import numpy as np
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.tree import DecisionTreeClassifier

from firetower import Monitor
from firetower.contract.errors import InvalidInputError
from firetower.tables.reader import read_table
from firetower.trees import training_data
from tests.support.forests import engine_of, flights_like, mixed_pipeline

TABLE, LATE = flights_like(3000)
BY_TARGET = make_column_transformer(
    (TargetEncoder(), ["carrier", "origin"]), remainder="passthrough"
)


def forest(**options):
    return RandomForestClassifier(15, random_state=0, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        mixed_pipeline(DecisionTreeClassifier(max_depth=3)),
        mixed_pipeline(ExtraTreesClassifier(3)),
        mixed_pipeline(forest()),
        mixed_pipeline(forest(max_samples=0.3)),
        mixed_pipeline(forest(class_weight="balanced")),
        # Fresh rows fill every one of these large leaves beyond its support.
        mixed_pipeline(forest(min_samples_leaf=70)),
        make_pipeline(BY_TARGET, forest()),
    ],
)
def test_training_rows_in_any_order_are_told_from_as_many_fresh_ones(estimator):
    engine = engine_of(estimator.fit(TABLE[:1000], LATE[:1000]), TABLE[:100])
    rows = read_table(TABLE)
    assert engine.is_training_data(rows[:1000].sample(fraction=1, shuffle=True, seed=0))
    assert not engine.is_training_data(rows[:1001])
    assert not any(engine.is_training_data(rows.slice(i, 1000)) for i in (1000, 2000))


def noisy(random, rows):
    table = pl.DataFrame(random.normal(size=(rows, 3)))
    return table, table[:, 0].to_numpy() + random.normal(size=rows)


def test_fresh_rows_are_refused_no_more_often_than_stated(monkeypatch):
    """At the stated rate that would take many thousands of trials, so the rate is raised."""
    for share in ("_IF_CLOSE", "_IF_RESAMPLED", "_IF_FILLED"):
        monkeypatch.setattr(training_data, share, 50 * getattr(training_data, share))
    random, refused = np.random.default_rng(0), []
    for seed, trees in enumerate([3, 15] * 4):
        table, target = noisy(random, 300)
        model = RandomForestRegressor(trees, max_depth=2, random_state=seed).fit(table, target)
        engine = engine_of(model, table)
        refused += [engine.is_training_data(noisy(random, 300)[0]) for _ in range(25)]
    assert np.mean(refused) <= 50 * training_data.FALSE_REFUSALS


@pytest.mark.parametrize("seed", range(6))
def test_the_halves_of_an_even_split_are_told_apart_by_a_shallow_forest(seed):
    table, target = noisy(np.random.default_rng(seed), 600)
    model = RandomForestRegressor(15, max_depth=2, random_state=seed).fit(table[:300], target[:300])
    assert Monitor(table[300:], model).baseline.forest.trees == 15
    with pytest.raises(InvalidInputError, match="trained on"):
        Monitor(table[:300], model)


def test_a_deep_forest_knows_even_a_few_training_rows_in_any_order():
    table, target = noisy(np.random.default_rng(0), 120)
    engine = engine_of(forest().fit(table[:60], target[:60] > 0), table)
    assert engine.is_training_data(table[:60].reverse())
    assert not engine.is_training_data(table[60:])


@pytest.mark.parametrize("model", [DecisionTreeClassifier(), forest()])
def test_a_stratified_half_of_separable_classes_is_not_training_data(model):
    classes = np.repeat(range(6), 100)
    table = pl.DataFrame({"x": 9.0 * classes + np.random.default_rng(0).random(600)})
    assert Monitor(table[1::2], model.fit(table[::2], classes[::2])).baseline.forest
