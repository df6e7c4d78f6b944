"""Boosters, a linear model and ensembles through the whole service."""

import numpy as np
import polars as pl
import pytest
from catboost import CatBoostClassifier
from category_encoders import TargetEncoder
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from firetower import Client
from tests.support import loans
from tests.support.models import booster, encoded, with_categories


def frame(table):
    return with_categories(table[loans.FEATURES].to_pandas())


@pytest.mark.parametrize("family", ["xgboost", "linear"])
def test_monitoring_from_registration_to_an_incidents_predictions(
    shared_service, model_name, family
):
    training, reference = loans.loans(1500, seed=200), loans.reference(2000).drop("score")
    estimator = (
        booster(family) if family == "xgboost" else encoded(LogisticRegression(), frame(training))
    )
    estimator.fit(frame(training), training["label"].to_numpy())

    def scored(table):
        return table.with_columns(score=estimator.predict_proba(frame(table))[:, 1].astype(float))

    with Client(shared_service.url, shared_service.token) as client:
        model = client.register(model_name, reference, estimator=estimator, **loans.OPTIONS)
        south = pl.col("region") == "south"
        live = scored(
            loans.loans(2000).with_columns(label=pl.when(south).then(1).otherwise("label"))
        )
        model.log(live)
        model.wait()

        explanation = model.explain("loan-5", include=["reasons", "doubts", "similar"])
        assert explanation.probability == pytest.approx(explanation.logged, abs=1e-6)
        margins = np.log(live["score"] / (1 - live["score"]))
        shifts = [own.mean.value for own in model.report().contributions.values()]
        assert explanation.base + sum(shifts) == pytest.approx(margins.mean(), abs=1e-5)

        assert "parity" not in {incident.kind for incident in model.incidents()}
        drift = next(i for i in model.incidents() if i.kind == "concept_drift")
        found = model.search(conditions=drift.evidence["conditions"], limit=20)
        assert drift.subject == "region = south"
        assert [p.id for p in found] == live.filter(south)["id"].reverse().head(20).to_list()

        later = scored(loans.loans(1500, seed=1, first=2000).with_columns(pl.col("debt") + 1))
        model.log(later.drop("label").with_columns(pl.col("score") * 0.9))
        model.wait()
        incidents = {(i.kind, i.subject): i for i in model.incidents()}
        assert ("parity", "score") in incidents
        debt, mended = incidents["data_drift", "debt"], scored(loans.loans(1500, seed=1))["score"]
        flipped = ((later["score"] > 0.5) != (mended > 0.5)).mean()
        assert debt.harm.decisions == pytest.approx(flipped, abs=0.05)
        assert f"changes {debt.harm.decisions:.0%} of decisions" in debt.summary
        shift = (later["score"] - mended).mean()
        assert debt.evidence["prediction_shift"] == pytest.approx(shift, abs=0.04)
        assert {own.state for own in model.status().detectors.values()} <= {
            "watching",
            "waiting",
            "off",
        }


def test_a_vote_of_three_families_is_scored_as_it_scores_itself(shared_service, model_name):
    """The reference lacks a region that the members know, and live rows have one they do not."""
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    members = [
        ("hashed", CatBoostClassifier(iterations=20, cat_features=("region",), **quiet)),
        ("probed", make_pipeline(TargetEncoder(), RandomForestClassifier(5, max_depth=5))),
        ("linear", make_pipeline(TargetEncoder(), LogisticRegression())),
    ]
    training = loans.loans(1000, seed=200).to_pandas()
    training["label"] |= training["region"] == "south"
    vote = VotingClassifier(members, voting="soft").fit(training[loans.FEATURES], training["label"])
    reference = loans.reference(1000).drop("score").filter(pl.col("region") != "south")
    live = loans.loans(1000).with_columns(pl.col("region").replace("north", "abroad"))
    live = live.with_columns(score=vote.predict_proba(live[loans.FEATURES].to_pandas())[:, 1])

    with Client(shared_service.url, shared_service.token) as client:
        model = client.register(model_name, reference, estimator=vote, **loans.OPTIONS)
        model.log(live)
        model.wait()
        for id, score in live.unique("region").select("id", "score").rows():
            found = model.explain(id, include=["reasons", "doubts", "similar"])
            assert found.method == "paths"
            assert found.base + sum(p.contribution for p in found.contributions) == pytest.approx(
                score
            )
        assert model.status().detectors["parity"].state == "watching"
        assert "parity" not in {incident.kind for incident in model.incidents()}
