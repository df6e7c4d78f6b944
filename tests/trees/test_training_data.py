import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.tree import DecisionTreeClassifier

from firetower.tables.reader import read_table
from tests.support.forests import engine_of, flights_like, mixed_pipeline

TABLE, LATE = flights_like(3000)
BY_TARGET = make_column_transformer(
    (TargetEncoder(), ["carrier", "origin"]), remainder="passthrough"
)


def forest(**options):
    return RandomForestClassifier(15, random_state=0, **options)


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
