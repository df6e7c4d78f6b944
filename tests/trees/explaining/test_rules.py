import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

from firetower import Explainer
from firetower.tables.reader import read_table
from tests.support.forests import engine_of, flights_like, mixed_pipeline, own_paths, rows_meeting


def binned():
    bins = pre.KBinsDiscretizer(6, encode="onehot-dense", strategy="uniform")
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), bins), ["wind", "departs"]),
        (pre.TargetEncoder(), ["carrier", "month"]),
        (pre.FunctionTransformer(lambda values: -np.log(values)), ["distance"]),
    )
    return make_pipeline(columns, RandomForestClassifier(4, random_state=0))


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        mixed_pipeline(RandomForestClassifier(4, random_state=0)),
        mixed_pipeline(ExtraTreesClassifier(4, random_state=0)),
        binned(),
    ],
)
def test_a_rule_is_met_by_exactly_the_rows_that_share_its_decision_path(estimator):
    table, late = flights_like(900)
    fresh = table[300:]
    engine, rows = engine_of(estimator.fit(table[:300], late[:300]), fresh), read_table(fresh)
    trees = [
        (tree, np.array([p[-1] for p in paths])) for tree, paths in own_paths(estimator, fresh)
    ]
    for row in range(12):
        for path, (tree, leaves) in zip(engine.explain(rows[row]).paths, trees, strict=True):
            assert np.array_equal(rows_meeting(path.rule, fresh), leaves == leaves[row]), path.rule
            assert path.support == tree.n_node_samples[leaves[row]]
            assert path.value == tree.value[leaves[row], 0, 1]


def rule(table, target, row, *steps):
    estimator = make_pipeline(*steps, DecisionTreeRegressor(random_state=0)).fit(table, target)
    return Explainer(estimator, table).explain(row).paths[0].rule


def test_conditions_are_merged_in_the_users_units():
    table = pd.DataFrame(
        [(c, t) for c in ("AA", "EV", "UA") for t in range(2400)], columns=["c", "t"]
    )
    target = (table.c == "EV") * (10 + table.t.between(1301, 1800))
    columns = make_column_transformer((pre.OneHotEncoder(), ["c"]), (pre.StandardScaler(), ["t"]))
    assert rule(table, target, {"c": "EV", "t": 1500}, columns) == "c = EV and 1300 < t <= 1800"
    assert rule(table, target, {"c": "new", "t": 1500}, columns) == "c != EV"


def test_a_short_threshold_never_contradicts_the_row():
    table = pd.DataFrame({"x": range(100)})
    assert rule(table, table.x > 40, {"x": 3}) == "x <= 40"
    assert rule(table, table.x > 40, {"x": 40.25}).startswith("x <= 40.5")


def test_missing_values_are_stated_where_they_matter():
    table = pd.DataFrame({"x": [*range(100), *[np.nan] * 20]})
    assert rule(table, table.x.isna(), {"x": None}) == "x is missing"
    assert rule(table, table.x.isna(), {"x": 5}) == "x is not missing"
    assert rule(table, table.x > 40, {"x": 5}) == "(x <= 40 or x is missing)"
    assert rule(table[:100], table.x[:100] > 40, {"x": 50}) == "x > 40"
    assert rule(table[:100], table.x[:100] > 40, {"x": None}) == "(x > 40 or x is missing)"


def test_where_a_logarithm_is_undefined_is_stated_only_for_a_row_that_lies_there():
    table, log = pd.DataFrame({"x": range(100)}), pre.FunctionTransformer(np.log1p)
    assert rule(table, table.x > 40, {"x": 50}, log) == "x > 40"
    assert rule(table, table.x > 40, {"x": -5}, log) == "(x <= -2 or x > 40)"


def test_long_lists_are_cut_short_and_keep_the_rows_own_category():
    table = pd.DataFrame({"c": [f"k{index:02}" for index in range(60)]})
    encoder, order = pre.OrdinalEncoder(), np.arange(60)
    expected = "c in {k55, k40, k41, k42, k43, k44, k45, k46, … 12 more}"
    assert rule(table, order >= 40, {"c": "k55"}, encoder) == expected
    assert rule(table, order >= 2, {"c": "k00"}, encoder) == "c in {k00, k01}"
    assert rule(table, order >= 2, {"c": "k30"}, encoder) == "c not in {k00, k01}"


def test_a_category_that_could_be_misread_is_quoted():
    table = pd.DataFrame({"c": ["Trinidad and Tobago", "Peru"]})
    assert rule(table, [1, 0], table[:1], pre.OrdinalEncoder()) == 'c = "Trinidad and Tobago"'


def test_odd_values_are_shown_as_they_were_sent(fitted):
    estimator, _, fresh = fitted
    row = read_table(fresh[:1]).with_columns(distance=np.inf, wind=np.nan, departs=pl.lit("1200"))
    found = engine_of(estimator, fresh).explain(
        row, id="a", logged=0.5, unparsed='{"wind": "calm"}'
    )
    values = {entry["feature"]: entry["value"] for entry in found.to_dict()["contributions"]}
    assert (values["distance"], values["wind"], values["departs"]) == ("inf", "calm", "1200")
    alike = fresh[:1].assign(distance=1e30, wind=np.nan, departs=1200)
    assert found.prediction == pytest.approx(estimator.predict_proba(alike)[0, 1])
    assert (found.id, found.logged) == ("a", 0.5)
