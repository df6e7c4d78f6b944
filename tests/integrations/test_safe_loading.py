import os
import re

import lightgbm
import numpy as np
import orjson
import pytest
import skops.io
import xgboost
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder, StandardScaler
from sklearn.svm import SVC

from firetower.contract.errors import InvalidInputError
from firetower.integrations.mlflow.importing import stored_form
from firetower.integrations.mlflow.safe_loading import load_lightgbm, load_skops, load_xgboost
from tests.support import loans

TABLE = loans.loans(200).to_pandas().astype({"region": "category"})
MIXED, NUMBERS, LABELS = TABLE[loans.FEATURES], TABLE[["income", "debt"]], TABLE["label"]
SMALL = {"n_estimators": 3, "max_depth": 3}


def forest():
    return ensemble.RandomForestClassifier(**SMALL, random_state=0)


def preprocessing():
    numeric = make_pipeline(SimpleImputer(), StandardScaler(), FunctionTransformer(np.tanh))
    return make_column_transformer(
        (numeric, make_column_selector(dtype_include=np.number)), (OrdinalEncoder(), ["region"])
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(preprocessing(), ensemble.GradientBoostingClassifier(**SMALL)),
        make_pipeline(preprocessing(), CalibratedClassifierCV(forest(), cv=2)),
        make_pipeline(preprocessing(), GridSearchCV(LogisticRegression(), {}, scoring="f1", cv=2)),
        make_pipeline(preprocessing(), TunedThresholdClassifierCV(forest(), cv=2)),
        ensemble.HistGradientBoostingClassifier(max_iter=3),
        lightgbm.LGBMClassifier(**SMALL, verbose=-1, n_jobs=1, min_data_per_group=5),
    ],
    ids=lambda model: type(model[-1] if hasattr(model, "steps") else model).__name__,
)
def test_usual_models_load_and_predict_as_before(model):
    loaded = load_skops(skops.io.dumps(model.fit(MIXED, LABELS)))
    assert np.array_equal(loaded.predict_proba(MIXED), model.predict_proba(MIXED))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (FunctionTransformer(os.getcwd), "getcwd"),
        (FunctionTransformer(np.load), "load"),
        (SVC().fit(NUMBERS, LABELS), "SVC"),  # skops itself trusts this one
    ],
)
def test_a_type_outside_the_list_is_refused(model, name):
    with pytest.raises(InvalidInputError, match=f"{name}.*does not load"):
        load_skops(skops.io.dumps(make_pipeline(model)))


@pytest.mark.parametrize(
    ("field", "value"), [("left_child", 10**6), ("right_child", 0), ("feature", 2), ("feature", -7)]
)
def test_a_damaged_tree_is_refused_however_deep_it_lies(field, value):
    model = CalibratedClassifierCV(forest(), cv=2).fit(NUMBERS, LABELS)
    tree = model.calibrated_classifiers_[1].estimator.estimators_[2].tree_
    state = tree.__getstate__()
    state["nodes"][field][0] = value
    with pytest.raises(InvalidInputError, match="damaged"):
        load_skops(skops.io.dumps(model))


def test_a_damaged_histogram_tree_is_refused():
    model = ensemble.HistGradientBoostingClassifier(max_iter=2).fit(NUMBERS, LABELS)
    model._predictors[1][0].nodes["right"][0] = 5000
    with pytest.raises(InvalidInputError, match="damaged"):
        load_skops(skops.io.dumps(model))


def test_lightgbm_files_are_checked():
    model = lightgbm.LGBMClassifier(**SMALL, verbose=-1, n_jobs=1).fit(MIXED, LABELS).booster_
    text = model.model_to_string()
    assert np.array_equal(load_lightgbm(text.encode()).predict(MIXED), model.predict(MIXED))
    for field in ("left_child", "split_feature"):
        with pytest.raises(InvalidInputError, match="damaged"):
            load_lightgbm(re.sub(rf"{field}=\d", f"{field}=9", text, count=1).encode())


def test_xgboost_files_are_checked_and_keep_their_best_iteration(tmp_path):
    model = xgboost.XGBClassifier(n_estimators=30, early_stopping_rounds=3, n_jobs=1)
    model.fit(NUMBERS[:100], LABELS[:100], eval_set=[(NUMBERS[100:], LABELS[100:])], verbose=False)
    model.save_model(tmp_path / "model.ubj")
    loaded = load_xgboost((tmp_path / "model.ubj").read_bytes())
    assert np.array_equal(loaded.predict_proba(NUMBERS), model.predict_proba(NUMBERS))

    document = orjson.loads(model.get_booster().save_raw("json"))
    document["learner"]["gradient_booster"]["model"]["trees"][0]["split_indices"][0] = 40
    with pytest.raises(InvalidInputError, match="damaged"):
        load_xgboost(orjson.dumps(document))


@pytest.mark.parametrize(
    ("flavors", "words"),
    [
        ("sklearn: {pickled_model: model.pkl, serialization_format: cloudpickle}", "pickle"),
        ("lightgbm: {data: model.pkl, model_class: lightgbm.sklearn.LGBMRegressor}", "pickle"),
        ("sklearn: {pickled_model: ../model.skops, serialization_format: skops}", "MLmodel"),
        ("python_function: {loader_module: mine}", "none of the flavors"),
    ],
)
def test_a_manifest_must_name_a_data_format(flavors, words):
    with pytest.raises(InvalidInputError, match=words):
        stored_form(f"flavors: {{{flavors}}}".encode())
