"""Steps of any class: admitted if they work column by column, and else declined with the cause."""

import category_encoders as ce
import numpy as np
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as with_samplers
from imblearn.under_sampling import RandomUnderSampler
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from firetower import Explainer
from firetower.contract.settings.options import Options
from firetower.tables.reader import read_table
from firetower.trees.export import export
from tests.support.forests import engine_of, flights_like, own_outputs
from tests.support.models import assert_reproduced

TABLE, LATE = flights_like(400)
TABLE = TABLE.drop(columns="holiday").fillna({"carrier": np.nan})
NUMBERS = TABLE.select_dtypes("number")
RANKS = {"EWR": 3.0, "JFK": 1.0, "LGA": 2.0}


def forest():
    return RandomForestClassifier(4, max_depth=6, random_state=0)


class Own(TransformerMixin, BaseEstimator):
    """As users write them: it says nothing of its inputs."""

    def __init__(self, change):
        self.change = change

    def fit(self, table, target=None):
        self.fitted_ = True
        return self

    def transform(self, table):
        return self.change(table)


class Stating(Own):
    def fit(self, table, target=None):
        self.feature_names_in_, self.n_features_in_ = table.columns.to_numpy(), table.shape[1]
        return self


def strict_logarithm(table):
    if not (table["distance"] > 0).all():
        raise ValueError("Distances are positive.")
    return table.assign(distance=np.log(table["distance"]))


@pytest.mark.parametrize(
    "encoder",
    [
        ce.OrdinalEncoder(),
        ce.OneHotEncoder(),
        ce.BinaryEncoder(),
        ce.TargetEncoder(cols=["carrier", "origin", "month"]),
        ce.CountEncoder(),
        ce.WOEEncoder(),
        ce.CatBoostEncoder(),
    ],
    ids=lambda encoder: type(encoder).__name__,
)
@pytest.mark.slow
def test_an_encoder_from_another_library(encoder):
    model = make_pipeline(encoder, forest()).fit(TABLE, LATE)
    assert assert_reproduced(model, TABLE).forest.features[1].categories


def test_a_category_that_the_reference_lacks_keeps_its_branch():
    model = make_pipeline(
        ce.TargetEncoder(), SimpleImputer(), StandardScaler(), LogisticRegression()
    )
    engine = engine_of(model.fit(TABLE, LATE), TABLE[TABLE["carrier"] != "EV"])
    np.testing.assert_allclose(engine.predict(read_table(TABLE)), own_outputs(model, TABLE))


@pytest.mark.slow
@pytest.mark.parametrize(
    "steps",
    [
        [Own(lambda table: table.clip(2, 900))],
        [Own(lambda table: np.nan_to_num(np.asarray(table), nan=-5))],
        [Stating(lambda table: table.replace(3, np.nan))],
        [
            Stating(
                lambda table: table.assign(gap=table["wind"].isna(), far=table["distance"] > 500)
            )
        ],
        [StandardScaler(), Own(np.tanh)],
    ],
)
def test_a_step_of_the_users_own(steps):
    model = make_pipeline(*steps, forest()).fit(NUMBERS, LATE)
    base, shares = Explainer(model, NUMBERS).contributions(NUMBERS)
    np.testing.assert_allclose(base + shares.sum(1), model.predict_proba(NUMBERS)[:, 1], atol=1e-12)
    assert_reproduced(model, NUMBERS)


def test_categories_in_the_code_of_a_step_and_text_that_passes_through():
    ranked = Stating(lambda table: table.assign(origin=table["origin"].map(RANKS).astype(float)))
    encoded = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["carrier"]), remainder="passthrough"
    )
    assert_reproduced(make_pipeline(ranked, encoded, forest()).fit(TABLE, LATE), TABLE)


def test_a_value_that_a_step_refuses_goes_on_as_missing():
    model = make_pipeline(Stating(strict_logarithm), forest()).fit(NUMBERS, LATE)
    found = engine_of(model, NUMBERS).predict(read_table(NUMBERS.assign(distance=-1.0)))
    np.testing.assert_allclose(found, own_outputs(model[-1], NUMBERS.assign(distance=np.nan)))


def test_samplers_do_nothing_at_prediction():
    steps = (RandomUnderSampler(random_state=0), SimpleImputer(), SMOTE(random_state=0), forest())
    assert_reproduced(with_samplers(*steps).fit(NUMBERS, LATE), NUMBERS)


def lower_ranks(table):
    ranks = {"ewr": 3.0, "jfk": 1.0, "lga": 2.0}
    return table.assign(origin=table["origin"].astype(str).str.lower().map(ranks))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (KNNImputer(), "mixes columns or rows"),
        (Stating(lambda table: table.ffill()), "mixes columns or rows"),
        (Stating(lambda table: table.fillna(table.mean())), "mixes columns or rows"),
        (Stating(lambda table: table.cumsum()), "place in the table"),
        (Stating(lambda table: table + np.random.default_rng().random(table.shape)), "random"),
        (Stating(lambda table: table.mask(table["departs"] > 2000, 0)), "mixes columns or rows"),
        (Stating(lambda table: table % 7), "each value on its own"),
        (Stating(lower_ranks), "other spellings"),
        (ce.HashingEncoder(max_process=1), "never saw"),
    ],
)
def test_any_other_step_is_declined_with_the_cause(step, cause):
    takes_text = cause in ("other spellings", "never saw")
    table = TABLE[["origin", "departs"]] if takes_text else NUMBERS
    model = export(make_pipeline(step, forest()).fit(table, LATE), table, Options()).model
    assert model.forest is None
    assert cause in model.problem
    assert model.outputs.shape == (len(table), 2)


def test_what_trial_values_miss_shows_on_the_reference():
    def rarely(table):
        # No constant in this code is the value that it looks for.
        odd = table["departs"] == NUMBERS["departs"].iloc[0]
        return table.assign(distance=table["distance"].mask(odd, -1e9))

    model = make_pipeline(Stating(rarely), SimpleImputer(), StandardScaler(), LogisticRegression())
    exported = export(model.fit(NUMBERS, LATE), NUMBERS, Options()).model
    assert exported.forest is None
    assert "does more than trial values showed" in exported.problem
