import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from firetower import Explainer
from firetower.contract.errors import InvalidInputError
from tests.support.forests import own_outputs, own_paths

VALUES, CLASSES = make_classification(1400, 8, n_informative=5, n_classes=3, random_state=0)


def assert_adds_up(estimator, table):
    base, contributions = Explainer(estimator).contributions(table)
    totals = (base + contributions.sum(axis=1)).reshape(table.shape[0], -1)
    np.testing.assert_allclose(totals, own_outputs(estimator, table), rtol=0, atol=1e-9)
    return contributions


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (DecisionTreeClassifier(), CLASSES > 0),
        (DecisionTreeRegressor(), CLASSES),
        (RandomForestClassifier(5, class_weight="balanced"), CLASSES > 0),
        (RandomForestClassifier(5), CLASSES),
        (RandomForestRegressor(5, max_samples=0.5), VALUES[:, 0] * CLASSES),
        (ExtraTreesClassifier(5, max_leaf_nodes=40), CLASSES),
        (ExtraTreesRegressor(5), CLASSES),
    ],
)
def test_contributions_equal_shaps(model, target):
    import shap

    model.fit(VALUES[:300], target[:300])
    found = assert_adds_up(model, VALUES[300:])
    expected = shap.TreeExplainer(model).shap_values(VALUES[300:], approximate=True)
    expected = expected[:, :, 1] if expected.shape[2:] == (2,) else expected
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)


def test_a_pipelines_contributions_go_to_the_original_columns(fitted):
    estimator, _, fresh = fitted
    origins = [
        next(index for index, column in enumerate(fresh.columns) if column in name)
        for name in estimator[:-1].get_feature_names_out()
    ]
    expected = np.zeros(fresh.shape)
    for tree, paths in own_paths(estimator, fresh):
        for row, path in zip(expected, paths, strict=True):
            np.add.at(
                row, np.take(origins, tree.feature[path[:-1]]), np.diff(tree.value[path, 0, 1])
            )
    np.testing.assert_allclose(assert_adds_up(estimator, fresh), expected / 8, atol=1e-12)


@pytest.mark.parametrize("fitted_with_gaps", [True, False])
def test_nan_takes_the_estimators_branch(fitted_with_gaps):
    gaps = np.where(np.random.default_rng(0).random(VALUES.shape) < 0.3, np.nan, VALUES)
    training = gaps if fitted_with_gaps else VALUES
    forest = RandomForestClassifier(5, random_state=0).fit(training[:500], CLASSES[:500])
    assert np.isinf(forest.estimators_[0].tree_.threshold).any() == fitted_with_gaps
    assert_adds_up(forest, gaps)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e9])
def test_values_on_and_within_a_float32_rounding_of_a_threshold(scale):
    tree = DecisionTreeRegressor().fit(VALUES[:200, :1] * scale, VALUES[:200, 1])
    on = tree.tree_.threshold[tree.tree_.feature == 0]
    narrow = on.astype(np.float32)
    edges = [(narrow + np.nextafter(narrow, end).astype(float)) / 2 for end in (-np.inf, np.inf)]
    points = np.concatenate([on, narrow, *edges, [0.0, -0.0]])
    near = np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])
    assert_adds_up(tree, near[:, None])


def test_a_forest_on_sparse_data_over_100_levels_deep():
    table = sparse.identity(300, format="csr")
    forest = RandomForestRegressor(3, random_state=0).fit(table, np.arange(300) % 2)
    forest.estimators_.append(DecisionTreeRegressor().fit(table, np.arange(300) % 2))
    assert forest.estimators_[-1].get_depth() > 100
    assert_adds_up(forest, table)
    rules = [Explainer(forest).explain(table[row]).paths[-1].rule for row in (0, 1)]
    assert max(rule.count(" and ") for rule in rules) > 100


def test_trees_that_are_one_leaf_add_to_the_base_only():
    forest = RandomForestRegressor(3).fit(np.zeros((20, 2)), np.arange(20))
    assert not assert_adds_up(forest, VALUES[:5, :2]).any()
    assert {path.rule for path in Explainer(forest).explain(VALUES[0, :2]).paths} == {"always"}


@pytest.mark.slow
def test_every_kind_of_table_gives_the_same(fitted, tmp_path):
    estimator, _, fresh = fitted
    explainer, frame = Explainer(estimator), pl.from_pandas(fresh)
    fresh.to_csv(tmp_path / "rows.csv", index=False)
    expected = explainer.contributions(fresh)[1]
    for table in (
        frame.select(reversed(frame.columns)).with_columns(extra=1),
        pa.Table.from_pandas(fresh),
        frame.to_dicts(),
        fresh.astype({"carrier": "category", "month": float, "holiday": int}),
        tmp_path / "rows.csv",
    ):
        np.testing.assert_array_equal(explainer.contributions(table)[1], expected)
    assert explainer.contributions(fresh[:0])[1].shape == (0, 7)


@pytest.mark.slow
def test_one_row_is_explained_as_it_is_in_a_table(fitted):
    estimator, _, fresh = fitted
    explainer = Explainer(estimator)
    base, contributions = explainer.contributions(fresh)
    for row in (fresh[:1], fresh.iloc[0], fresh.iloc[0].to_dict()):
        found = explainer.explain(row).to_dict()
        shares = {entry["feature"]: entry["contribution"] for entry in found["contributions"]}
        assert shares == pytest.approx(dict(zip(fresh.columns, contributions[0], strict=True)))
        assert list(shares.values()) == sorted(shares.values(), key=abs, reverse=True)
        assert found["base"] == base
        assert found["prediction"] == pytest.approx(estimator.predict_proba(fresh[:1])[0, 1])
        assert found["prediction"] == pytest.approx(np.mean([p["value"] for p in found["paths"]]))


def test_multiclass_explains_the_predicted_class_unless_told_otherwise():
    forest = RandomForestClassifier(5).fit(VALUES, np.array(["foo", "bar", "101"])[CLASSES])
    explainer = Explainer(forest)
    for row in VALUES[:10]:
        scores = dict(zip(forest.classes_, forest.predict_proba([row])[0], strict=True))
        assert explainer.explain(row).explained_class == forest.predict([row])[0]
        found = explainer.explain(row, explained_class="bar")
        total = found.base + sum(entry.contribution for entry in found.contributions)
        assert (found.prediction, total) == pytest.approx((scores["bar"], scores["bar"]))


def test_the_positive_class_can_be_the_first(fitted):
    estimator, _, fresh = fitted
    base, contributions = Explainer(estimator, positive=0).contributions(fresh)
    expected = estimator.predict_proba(fresh)[:, 0]
    np.testing.assert_allclose(base + contributions.sum(axis=1), expected, atol=1e-9)


def test_column_names_are_only_names():
    table = pd.DataFrame(VALUES[:100, :3], columns=["*", "^a$", "{x}"])
    assert_adds_up(DecisionTreeRegressor().fit(table, CLASSES[:100]), table)


def test_unnamed_inputs_keep_the_order_of_the_reference():
    tree = DecisionTreeRegressor().fit(VALUES[:50, :2], VALUES[:50, 0])
    table = pd.DataFrame(VALUES[50:60, :2], columns=["a", "b"])
    base, found = Explainer(tree, table).contributions(table[["b", "a"]], method="shap")
    np.testing.assert_allclose(base + found.sum(axis=1), tree.predict(table.to_numpy()))
    explainer = Explainer(tree)
    explainer.explain({"a": 1, "b": 2})
    with pytest.raises(InvalidInputError, match="another order"):
        explainer.explain({"b": 2, "a": 1})


@pytest.mark.slow
def test_mistakes_are_named(fitted):
    estimator, _, fresh = fitted
    for mistake, message in (
        (lambda: Explainer(estimator).contributions(fresh.drop(columns="wind")), "'wind'"),
        (lambda: Explainer(estimator).contributions(VALUES), "takes 7 inputs, not 8"),
        (lambda: Explainer(estimator).explain(fresh), "one row, not 600"),
        (lambda: Explainer(estimator).explain(fresh[:1], explained_class=5), "can be explained"),
        (lambda: Explainer(estimator, positive="late"), "one of two classes"),
        (lambda: Explainer(RandomForestClassifier()), "not fitted"),
        (lambda: Explainer("model.pkl"), "not a str"),
        (lambda: Explainer(KNeighborsRegressor().fit(VALUES, CLASSES)), "KNeighborsRegressor"),
        (lambda: Explainer(DecisionTreeRegressor().fit(VALUES, VALUES)), "several targets"),
    ):
        with pytest.raises(InvalidInputError, match=message):
            mistake()


class Capped(DecisionTreeClassifier):
    def predict_proba(self, table):
        positive = np.minimum(super().predict_proba(table)[:, 1], 0.9)
        return np.column_stack([1 - positive, positive])


@pytest.mark.parametrize("method", ["paths", "shap"])
@pytest.mark.parametrize("positive", [0, 1])
def test_a_subclass_is_explained_only_where_it_gives_what_its_trees_do(method, positive):
    model = Capped().fit([[0], [1]], [0, 1])
    explainer = Explainer(model, positive=positive)
    base, found = explainer.contributions(np.zeros((1, 1)), method=method)
    assert base + found.sum() == model.predict_proba([[0]])[0, positive]
    with pytest.raises(InvalidInputError, match=r"code of its own, which differs by 0\.1 "):
        explainer.contributions(np.ones((1, 1)), method=method)


def test_a_linear_model_of_two_targets_is_refused_for_that_reason():
    with pytest.raises(InvalidInputError, match="several targets"):
        Explainer(Ridge().fit(VALUES, VALUES[:, :2]))
