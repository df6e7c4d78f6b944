"""Each booster against its own library's outputs and contributions."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import shap
import xgboost
from scipy import sparse
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, OrdinalEncoder, QuantileTransformer
from threadpoolctl import threadpool_limits

from firetower import Explainer, Monitor
from firetower.contract.errors import InvalidInputError
from firetower.tables.reader import read_table
from tests.support.forests import engine_of, flights_like, rows_meeting
from tests.support.models import assert_reproduced, booster, encoded, with_categories

TABLE, LATE = flights_like(600)
TABLE["holiday"] = TABLE["holiday"].astype(int)
FRAMED = with_categories(TABLE)
NUMBERS = TABLE.select_dtypes("number").assign(wind=TABLE["wind"].round() - 10)
MINUTES = 5 + 20 * LATE + TABLE["month"].to_numpy()
TARGETS = {"binary": LATE, "multiclass": LATE + (TABLE["month"] > 5).to_numpy(), "value": MINUTES}
NATIVE = ["histogram", "lightgbm", "xgboost"]


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with threadpool_limits(1):
        yield


def framed(rows):
    return with_categories(rows, TABLE)


@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize("family", NATIVE)
def test_native_categories_and_gaps(family, task):
    model = booster(family, task != "value").fit(FRAMED, TARGETS[task])
    forest = assert_reproduced(model, TABLE, framed).forest
    assert 0 in forest.split_feature
    assert forest.scale == {"binary": "log-odds", "multiclass": "logit", "value": None}[task]


@pytest.mark.slow
@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize("family", ["exact", *NATIVE])
def test_in_a_pipeline(family, task):
    model = encoded(booster(family, task != "value"), TABLE, sparse_threshold=0)
    assert_reproduced(model.fit(TABLE, TARGETS[task]), TABLE)


@pytest.mark.slow
@pytest.mark.parametrize(
    "numbers", ["passthrough", MinMaxScaler(), QuantileTransformer(n_quantiles=9)]
)
@pytest.mark.parametrize("family", ["lightgbm", "xgboost"])
def test_the_zeros_of_a_sparse_pipeline(family, numbers):
    """XGBoost takes them for missing, and LightGBM does not."""
    table = TABLE.assign(wind=NUMBERS["wind"])
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["carrier", "origin"]),
        remainder=numbers,
        sparse_threshold=1,
    )
    assert_reproduced(make_pipeline(columns, booster(family)).fit(table, LATE), table)


def test_a_sparse_matrix_for_xgboost():
    matrix = sparse.csr_matrix(NUMBERS.fillna(0).to_numpy())
    model = booster("xgboost").fit(matrix, LATE)
    base, shares = Explainer(model).contributions(matrix)
    np.testing.assert_allclose(
        expit(base + shares.sum(1)), model.predict_proba(matrix)[:, 1], atol=1e-6
    )


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("family", NATIVE)
def test_numbers_declared_categorical(family, raw):
    table = TABLE[["month" if raw else "carrier", "departs"]]
    late = LATE | table.iloc[:, 0].isin([2, 7]).to_numpy()
    declared = {
        "histogram": {"categorical_features": [0]},
        "lightgbm": {"categorical_column": [0]},
        "xgboost": {"feature_types": ["c", "q"]},
    }
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    columns = make_column_transformer(
        ("passthrough" if raw else codes, [0]), remainder="passthrough"
    )
    model = make_pipeline(columns, booster(family, **declared[family])).fit(table, late)
    assert assert_reproduced(model, table).forest.features[0].categories


@pytest.mark.parametrize(
    ("family", "task", "settings"),
    [
        ("exact", "binary", {"loss": "exponential", "subsample": 0.5}),
        ("exact", "binary", {"n_estimators": 60, "n_iter_no_change": 1, "init": "zero"}),
        ("exact", "value", {"loss": "huber"}),
        ("histogram", "value", {"loss": "poisson"}),
        ("histogram", "binary", {"max_iter": 60, "early_stopping": True, "n_iter_no_change": 1}),
        ("lightgbm", "binary", {"zero_as_missing": True}),
        ("lightgbm", "binary", {"use_missing": False, "sigmoid": 0.7}),
        ("lightgbm", "binary", {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}),
        ("lightgbm", "binary", {"boosting_type": "dart"}),
        ("lightgbm", "binary", {"objective": "multiclass", "num_class": 2}),
        ("lightgbm", "value", {"objective": "tweedie"}),
        ("lightgbm", "value", {"min_child_samples": 500}),
        ("xgboost", "binary", {"missing": 0}),
        ("xgboost", "binary", {"booster": "dart", "rate_drop": 0.5}),
        ("xgboost", "binary", {"tree_method": "exact", "gamma": 4, "enable_categorical": False}),
        ("xgboost", "multiclass", {"objective": "multi:softmax", "num_parallel_tree": 2}),
        ("xgboost", "value", {"objective": "count:poisson"}),
        ("xgboost", "value", {"objective": "reg:absoluteerror"}),
    ],
)
def test_options_that_change_the_arithmetic(family, task, settings):
    model = booster(family, task != "value", **settings)
    model = encoded(model, NUMBERS) if family == "exact" else model
    assert_reproduced(model.fit(NUMBERS, TARGETS[task]), NUMBERS)


@pytest.mark.parametrize("family", ["lightgbm", "xgboost"])
def test_early_stopping_in_wrappers_and_bare_boosters(family):
    model = booster(family, n_estimators=50, learning_rate=0.5, early_stopping_rounds=3)
    quiet = {"verbose": False} if family == "xgboost" else {}
    model.fit(FRAMED[:400], LATE[:400], eval_set=[(FRAMED[400:], LATE[400:])], **quiet)
    best = assert_reproduced(model, TABLE, framed).forest.trees
    if family == "lightgbm":
        bare, every = model.booster_, best
        oracle = bare.predict
    else:
        bare, every = model.get_booster(), best + 3

        def oracle(rows):
            return bare.predict(xgboost.DMatrix(rows, enable_categorical=True))

    assert best < 40
    assert assert_reproduced(bare, TABLE, framed, oracle).forest.trees == every


def test_bare_boosters_on_arrays():
    values, classes = NUMBERS.to_numpy(), TARGETS["multiclass"]
    settings = {"num_class": 3, "nthread": 1, "verbosity": 0}
    light = lightgbm.train(
        {"objective": "multiclass", **settings}, lightgbm.Dataset(values, classes), 3
    )
    matrix = xgboost.DMatrix(values, classes)
    extreme = xgboost.train({"objective": "multi:softmax", **settings}, matrix, 3)
    margins = light.predict(values, raw_score=True), extreme.predict(matrix, output_margin=True)
    for model, expected in zip((light, extreme), margins, strict=True):
        base, shares = Explainer(model).contributions(values)
        np.testing.assert_allclose(base + shares.sum(axis=1), expected, atol=1e-5)


def test_lightgbm_keeps_the_spaces_in_a_name():
    table = NUMBERS.rename(columns={"departs": "departs at"})
    monitor = Monitor(table[300:], booster("lightgbm").fit(table[:300], LATE[:300]))
    assert [column.name for column in monitor.schema.features] == list(table)
    assert "departs at" in monitor.explain(table[:1]).paths[0].rule


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_contributions_equal_the_libraries_own(task):
    light, extreme = (booster(name).fit(FRAMED, TARGETS[task]) for name in ("lightgbm", "xgboost"))
    matrix, bare = xgboost.DMatrix(FRAMED, enable_categorical=True), extreme.get_booster()
    for model, method, own in (
        (light, "shap", light.predict(FRAMED, pred_contrib=True)),
        (extreme, "shap", bare.predict(matrix, pred_contribs=True)),
        (extreme, "paths", bare.predict(matrix, pred_contribs=True, approx_contribs=True)),
    ):
        base, shares = engine_of(model, TABLE).contributions(read_table(TABLE), method)
        own = own.reshape(len(TABLE), len(base), -1).transpose(0, 2, 1)
        np.testing.assert_allclose(shares, own[:, :-1], atol=2e-6)
        np.testing.assert_allclose(base, own[0, -1], atol=2e-6)


@pytest.mark.parametrize("family", ["exact", "histogram"])
def test_scikit_learns_boosters_equal_shap(family):
    values = NUMBERS.fillna(0).to_numpy()
    model = booster(family).fit(values, LATE)
    _, shares = Explainer(model).contributions(values[:50], method="shap")
    np.testing.assert_allclose(
        shares, shap.TreeExplainer(model).shap_values(values[:50]), atol=1e-9
    )


@pytest.mark.slow
@pytest.mark.parametrize("family", NATIVE)
def test_an_explanation_gives_margin_probability_and_true_rules(family):
    model = booster(family).fit(FRAMED, LATE)
    explainer = Explainer(model, TABLE, positive=0)
    for place in range(12):
        found = explainer.explain(TABLE[place : place + 1], reasons=True)
        expected = model.predict_proba(FRAMED[place : place + 1])[0, 0]
        assert found.output == found.probability == pytest.approx(expected, abs=1e-6)
        total = found.base + sum(part.contribution for part in found.contributions)
        assert expit(total) == pytest.approx(expit(found.prediction)) == found.probability
        assert "the log-odds of class 0" in found.reasons[0]
        for path in found.paths:
            met = rows_meeting(path.rule, TABLE)
            assert met[place]
            assert path.support == (None if family == "xgboost" else met.sum())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *((family, {}) for family in ["exact", *NATIVE]),
        ("exact", {"subsample": 0.7}),
        ("histogram", {"early_stopping": True}),
        ("lightgbm", {"subsample": 0.7, "subsample_freq": 1}),
    ],
)
def test_training_data_is_told_from_fresh_rows(family, settings):
    engine = engine_of(
        encoded(booster(family, **settings), TABLE, sparse_threshold=0).fit(TABLE, LATE), TABLE
    )
    assert engine.is_training_data(read_table(TABLE[::-1]))
    assert not any(
        engine.is_training_data(read_table(flights_like(600, s)[0])) for s in range(1, 9)
    )


@pytest.mark.parametrize(
    ("model", "table", "task", "message"),
    [
        (booster("lightgbm", linear_tree=True), NUMBERS, "binary", "linear leaves"),
        (booster("lightgbm", objective="multiclassova"), NUMBERS, "multiclass", "multiclassova"),
        (booster("lightgbm", pred_early_stop=True), NUMBERS, "binary", "pred_early_stop"),
        (booster("xgboost", n_estimators=0), NUMBERS, "binary", "no trees"),
        (booster("lightgbm", False, objective="binary"), NUMBERS, "binary", "does not suit"),
        (booster("xgboost", multi_strategy="multi_output_tree"), NUMBERS, "multiclass", "several"),
        (booster("exact", init=LogisticRegression()), TABLE[["month"]], "binary", "`init`"),
        (
            booster("lightgbm"),
            FRAMED.assign(origin=FRAMED["origin"].cat.as_ordered()),
            "binary",
            "ordered pandas categories",
        ),
    ],
)
def test_what_has_no_exact_form_is_refused(model, table, task, message):
    with pytest.raises(InvalidInputError, match=message):
        Explainer(model.fit(table, TARGETS[task]))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["exact", *NATIVE, "linear"])
def test_every_row_of_real_data(real_data, family):
    training, test = (
        pd.read_csv(real_data / f"adult_{part}.csv.gz", na_values="?") for part in ("train", "test")
    )
    training, test = training[:2000], test.drop(columns="income")
    rich = training.pop("income").str.contains(">").to_numpy()
    if family in NATIVE:
        model = booster(family).fit(with_categories(training), rich)
        assert_reproduced(model, test, lambda rows: with_categories(rows, training))
    else:
        model = LogisticRegression() if family == "linear" else booster(family)
        assert_reproduced(encoded(model, training).fit(training, rich), test)
