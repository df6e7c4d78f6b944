"""Trees on the user's own columns take the branches that the estimator takes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier
from sklearn.feature_selection import SelectKBest, VarianceThreshold, f_regression
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.tree import DecisionTreeRegressor

from firetower import Explainer
from firetower.tables.reader import read_table
from tests.support.forests import engine_of, flights_like, mixed_pipeline, own_outputs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

TABLE, LATE = flights_like(500)
TRAINING, FRESH = TABLE[:250], TABLE[250:]
TARGET = (LATE + np.random.default_rng(0).normal(0, 0.3, 500))[:250]


def filled(*steps, **options):
    return make_pipeline(SimpleImputer(**options), *steps)


def bins(encode):
    return pre.KBinsDiscretizer(7, encode=encode, strategy="uniform")


NUMERIC = {
    "passthrough": "passthrough",
    "standard": pre.StandardScaler(),
    "clipped": pre.MinMaxScaler(clip=True),
    "robust": make_pipeline(pre.RobustScaler(), pre.MaxAbsScaler()),
    "indicator": filled(pre.StandardScaler(), add_indicator=True),
    "yeo-johnson": pre.PowerTransformer(),
    "quantile": pre.QuantileTransformer(n_quantiles=30, output_distribution="normal"),
    "decreasing": pre.FunctionTransformer(np.negative),
    "log": pre.FunctionTransformer(np.log1p),
    "square": pre.FunctionTransformer(np.square),
    "binary": filled(pre.Binarizer(threshold=10)),
    "ordinal bins": filled(bins("ordinal")),
    "one-hot bins": filled(pre.StandardScaler(), bins("onehot-dense")),
    "encoded bins": filled(bins("ordinal"), pre.OneHotEncoder(handle_unknown="ignore")),
    "union": make_union(filled(), MissingIndicator(error_on_new=False)),
    "selected": filled(SelectKBest(f_regression, k=2)),
}
CATEGORICAL = {
    "one-hot": pre.OneHotEncoder(handle_unknown="ignore"),
    "drop": pre.OneHotEncoder(drop="first", handle_unknown="ignore", sparse_output=False),
    "infrequent": pre.OneHotEncoder(min_frequency=20, handle_unknown="infrequent_if_exist"),
    "ordinal": pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=99),
    "unknown is nan": pre.OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=4
    ),
    "target": make_pipeline(pre.TargetEncoder(), pre.StandardScaler()),
    "imputed": filled(
        pre.OneHotEncoder(handle_unknown="ignore"), strategy="most_frequent", add_indicator=True
    ),
}


def around_cuts(engine, table, rows=400):
    """Rows whose numbers sit on the cuts and one float above."""
    random, forest = np.random.default_rng(0), engine.forest
    probes = table.sample(rows, replace=True, random_state=0).reset_index(drop=True)
    owner = np.repeat(forest.split_feature, np.diff(forest.cut_starts))
    for index, feature in enumerate(forest.features):
        cuts = forest.cuts[(owner == index) & (np.abs(forest.cuts) < 1e9)]
        cuts = cuts[cuts > (-np.inf if feature.floor is None else feature.floor + 1e-9)]
        if feature.categories is None and len(cuts):
            values = random.choice(np.append(cuts, np.nextafter(cuts, np.inf)), rows)
            gaps = probes[feature.name].isna()
            probes[feature.name] = np.where(gaps, np.nan, values).astype(feature.dtype)
    return probes


def assert_follows(estimator, reference, *, native=lambda table: table):
    engine = engine_of(estimator, reference)
    probes = around_cuts(engine, reference)
    rows = pd.concat([reference.astype(probes.dtypes), probes], ignore_index=True)
    rows.loc[::11, "carrier"], rows.loc[::7, "month"] = "ZZ", 12
    expected = own_outputs(estimator, native(rows))
    np.testing.assert_allclose(engine.predict(read_table(rows)), expected, rtol=0, atol=1e-12)
    base, contributions = engine.contributions(read_table(rows))
    np.testing.assert_allclose(base + contributions.sum(axis=1), expected, rtol=0, atol=1e-9)
    # A few rows' Shapley values come without folding.
    few = read_table(rows.iloc[np.linspace(0, len(rows) - 1, 16).astype(int)])
    folded = engine.contributions(few, "shap")[1]
    direct = Explainer(estimator, features=engine.forest.feature_names).contributions(
        few, method="shap"
    )[1]
    expected = folded[:, :, -1] if direct.ndim == 2 else folded
    np.testing.assert_allclose(direct, expected, rtol=0, atol=1e-12)


def pipeline(numeric, categorical, model, *later):
    columns = ColumnTransformer(
        [
            ("numbers", NUMERIC[numeric], ["departs", "distance", "wind"]),
            ("text", CATEGORICAL[categorical], ["carrier", "origin"]),
            ("codes", CATEGORICAL[categorical], ["month"]),
        ],
        remainder="passthrough",
        sparse_threshold=0,
    )
    return clone(make_pipeline(columns, *later, model))


@pytest.mark.slow
@pytest.mark.parametrize("numeric", NUMERIC)
def test_each_numeric_step(numeric):
    model = ExtraTreesRegressor(3, random_state=0)
    assert_follows(pipeline(numeric, "one-hot", model).fit(TRAINING, TARGET), FRESH)


@pytest.mark.slow
@pytest.mark.parametrize("categorical", CATEGORICAL)
def test_each_encoder(categorical):
    model = RandomForestClassifier(4, random_state=0)
    three = LATE[:250] + (TARGET > 1)
    assert_follows(pipeline("passthrough", categorical, model).fit(TRAINING, three), FRESH)


# Shrinking would refit pipelines for minutes.
@pytest.mark.slow
@settings(max_examples=10, phases=[Phase.generate])
@given(
    numeric=st.sampled_from(sorted(NUMERIC)),
    categorical=st.sampled_from(sorted(CATEGORICAL)),
    later=st.lists(
        st.sampled_from([pre.StandardScaler(), VarianceThreshold(), "passthrough"]), max_size=2
    ),
    model=st.sampled_from([ExtraTreesRegressor, DecisionTreeRegressor, RandomForestClassifier]),
    seed=st.integers(0, 999),
    narrow=st.booleans(),
)
def test_random_pipelines(numeric, categorical, later, model, seed, narrow):
    table, late = flights_like(300, seed)
    if narrow:
        table = table.astype(dict.fromkeys(["departs", "distance", "wind"], "float32"))
    size = {} if model is DecisionTreeRegressor else {"n_estimators": 3}
    target = late if model is RandomForestClassifier else late + table.month / 7
    estimator = pipeline(numeric, categorical, model(random_state=seed, **size), *later)
    assert_follows(estimator.fit(table[:150], target[:150]), table[150:])


@pytest.mark.slow
@pytest.mark.parametrize("container", ["pandas", "polars"])
def test_set_output(container):
    estimator = pipeline("indicator", "drop", DecisionTreeRegressor(), pre.StandardScaler())
    estimator.set_output(transform=container)
    native = pl.from_pandas if container == "polars" else lambda table: table
    assert_follows(estimator.fit(native(TRAINING), TARGET), FRESH, native=native)


@pytest.mark.slow
def test_sparse_output():
    columns = make_column_transformer(
        (CATEGORICAL["one-hot"], ["carrier", "month", "holiday"]),
        (filled(bins("onehot")), ["wind", "departs"]),
        sparse_threshold=1,
    )
    estimator = make_pipeline(columns, pre.MaxAbsScaler(), DecisionTreeRegressor())
    assert_follows(estimator.fit(TRAINING, TARGET), FRESH)


def test_fitted_on_an_array():
    columns = make_column_transformer((CATEGORICAL["one-hot"], [0, 1]), (filled(), slice(2, 7)))
    estimator = make_pipeline(columns, DecisionTreeRegressor()).fit(TRAINING.to_numpy(), TARGET)
    assert_follows(estimator, FRESH, native=pd.DataFrame.to_numpy)


def test_a_column_used_as_both_number_and_category():
    columns = make_column_transformer(
        (CATEGORICAL["one-hot"], ["month", "carrier"]), (pre.StandardScaler(), ["month"])
    )
    assert_follows(make_pipeline(columns, ExtraTreesRegressor(5)).fit(TRAINING, TARGET), FRESH)


def test_box_cox_and_weights():
    columns = ColumnTransformer(
        [("power", pre.PowerTransformer("box-cox"), ["distance", "departs"])],
        transformer_weights={"power": -3},
    )
    assert_follows(make_pipeline(columns, DecisionTreeRegressor()).fit(TRAINING, TARGET), FRESH)


def test_an_imputer_with_its_own_mark_for_missing():
    training, fresh = (t.fillna({"wind": -1, "carrier": "?"}) for t in (TRAINING, FRESH))
    text = filled(CATEGORICAL["one-hot"], missing_values="?", strategy="most_frequent")
    columns = make_column_transformer(
        (filled(missing_values=-1, add_indicator=True), ["wind"]), (text, ["carrier"])
    )
    estimator = make_pipeline(columns, DecisionTreeRegressor()).fit(training, TARGET)
    assert_follows(estimator, fresh)
    with_nulls = engine_of(estimator, fresh).predict(read_table(FRESH))
    np.testing.assert_allclose(with_nulls, own_outputs(estimator, fresh))


def test_marks_that_the_options_turn_into_nulls():
    training, fresh = (t.fillna({"wind": -99, "carrier": "?"}) for t in (TRAINING, FRESH))
    estimator = pipeline("standard", "one-hot", DecisionTreeRegressor()).fit(training, TARGET)
    engine = engine_of(estimator, fresh, missing_values=["?", -99])
    np.testing.assert_allclose(engine.predict(read_table(FRESH)), own_outputs(estimator, fresh))


def test_categories_with_spaces_around_them_or_empty():
    training, fresh = (t.assign(carrier=(" " + t.carrier).fillna("")) for t in (TRAINING, FRESH))
    estimator = pipeline("standard", "ordinal", DecisionTreeRegressor()).fit(training, TARGET)
    assert_follows(estimator, fresh)


@pytest.mark.slow
def test_small_integers_beside_float32():
    types = {"departs": "int16", "distance": "float32", "wind": "float32"}
    estimator = pipeline("standard", "one-hot", RandomForestClassifier(20, random_state=0))
    estimator.fit(TRAINING.astype(types), LATE[:250])
    rows = flights_like(3000, seed=1)[0].astype(types)
    found = engine_of(estimator, FRESH.astype(types)).predict(read_table(rows))
    np.testing.assert_allclose(found, own_outputs(estimator, rows), rtol=0, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "refused", "alike"),
    [("distance", np.inf, 1e30), ("departs", -np.inf, -1e30), ("origin", "ORD", "EWR")],
)
def test_values_that_the_estimator_refuses_have_a_branch(fitted, column, refused, alike):
    estimator, _, fresh = fitted
    odd = fresh.assign(**{column: refused})
    with pytest.raises(ValueError, match=r"infinity|unknown categories"):
        estimator.predict(odd)
    expected = own_outputs(estimator, fresh.assign(**{column: alike}))
    np.testing.assert_allclose(engine_of(estimator, odd).predict(read_table(odd)), expected)


def test_an_unknown_category_that_one_hot_refuses_is_all_zeros():
    estimator = mixed_pipeline().fit(TRAINING, LATE[:250])
    odd = FRESH.assign(carrier="ZZ")
    expected = own_outputs(estimator, odd)
    estimator.set_params(prepare__text__onehotencoder__handle_unknown="error")
    estimator.fit(TRAINING, LATE[:250])
    np.testing.assert_allclose(engine_of(estimator, odd).predict(read_table(odd)), expected)
