import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression

from firetower import Explainer, Monitor
from firetower.contract.errors import InvalidInputError
from tests.support.forests import flights_like
from tests.support.models import booster, encoded

LIVE = flights_like(100, seed=2)[0]
ROW = LIVE.dropna()[:1]


def test_reasons_and_disagreement_follow_the_trees(monitor, forest):
    found = monitor.explain(ROW, include=["reasons"])
    top = found.contributions[0]
    verb = "raises" if top.contribution > 0 else "lowers"
    assert found.reasons[0].endswith(
        f"{verb} the probability of class 1 by {abs(top.contribution):.3g}."
    )
    members, made = forest[-1].estimators_, forest[0].transform(ROW)
    votes = np.array([member.predict_proba(made)[0, 1] for member in members])
    moves = votes - [member.tree_.value[0, 0, 1] for member in members]
    assert found.disagreement.against == np.mean(moves * moves.sum() < 0)
    assert [found.disagreement.low, found.disagreement.high] == pytest.approx(
        np.quantile(votes, [0.1, 0.9])
    )
    assert (found.doubts, found.similar) == (None, None)


def test_a_boosters_trees_count_by_how_far_they_move_the_row():
    table = LIVE[["departs", "distance"]]
    model = booster("exact", False, n_estimators=30, learning_rate=0.9).fit(table, LIVE["month"])
    stages = [LIVE["month"].mean(), *(stage[0] for stage in model.staged_predict(table[:1]))]
    moves = np.diff(stages)
    expected = np.abs(moves[moves * moves.sum() < 0]).sum() / np.abs(moves).sum()
    found = Explainer(model).explain(table[:1], reasons=True).disagreement
    assert (found.against, found.low) == (pytest.approx(expected), None)


def test_similar_rows_share_the_most_leaves(monitor, forest, reference):
    def leaves(table):
        return forest[-1].apply(forest[0].transform(table[list(LIVE)]))

    shared = (leaves(reference) == leaves(ROW)).mean(axis=1)
    cases = monitor.explain(ROW, include=["similar"]).similar
    assert [case.similarity for case in cases] == sorted(shared, reverse=True)[:5]
    for case in cases:
        row = reference.iloc[[int(case.id)]]
        assert (case.similarity, case.label) == (shared[int(case.id)], str(row["label"].item()))
        assert case.values["departs"] == row["departs"].item()
        assert case.output == pytest.approx(forest.predict_proba(row[list(LIVE)])[0, 1])


def test_a_linear_models_most_similar_row_is_the_row_itself(reference):
    monitor = Monitor(reference, encoded(LogisticRegression(), LIVE).fit(*flights_like(200)))
    first, second, *_ = monitor.explain(reference[9:10], include=["similar", "doubts"]).similar
    assert (first.id, first.similarity) == ("9", 1)
    assert second.similarity < 1


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ({"departs": 9000}, "out_of_range"),
        ({"distance": np.inf}, "out_of_range"),
        ({"carrier": "ZZ"}, "unseen_category"),
        ({"departs": None}, "missing"),
    ],
)
def test_a_value_that_the_reference_lacks_is_a_doubt(monitor, values, kind):
    doubts = monitor.what_if(ROW, values, include=["doubts"]).doubts
    assert [(d.kind, d.feature) for d in doubts if d.feature] == [(kind, *values)]


def test_ordinary_rows_seldom_raise_doubts(monitor):
    doubted = [bool(monitor.explain(LIVE[i : i + 1], include=["doubts"]).doubts) for i in range(60)]
    assert np.mean(doubted) <= 0.15


@pytest.mark.parametrize("family", ["forest", "xgboost"])
def test_an_unseen_combination_of_ordinary_values_is_a_doubt(family):
    """The data lies along a diagonal, but for three training rows in a corner."""

    def diagonal(seed):
        random = np.random.default_rng(seed)
        x = random.uniform(0, 1, 600)
        return pd.DataFrame({"x": x, "y": x + random.normal(0, 0.02, 600)})

    training = diagonal(0)
    training.loc[:2] = [0.9, 0.1]
    forest = RandomForestRegressor(20, max_depth=3, random_state=0)
    model = forest if family == "forest" else booster(family, False, max_depth=3)
    monitor = Monitor(
        diagonal(1), model.fit(training, 40 * (training.x - training.y > 0.5) + training.x)
    )
    doubts = monitor.explain({"x": 0.9, "y": 0.1}, include=["doubts"]).doubts
    assert [doubt.kind for doubt in doubts] == ["thin_leaves", "isolated"]
    assert monitor.explain({"x": 0.5, "y": 0.5}, include=["doubts"]).doubts == []


def test_an_unknown_detail_is_refused(monitor):
    with pytest.raises(InvalidInputError, match="reasons"):
        monitor.explain(ROW, include=["why"])


@pytest.mark.slow
@pytest.mark.parametrize("declared", [[], ["departs"]])
def test_numbers_that_only_one_side_takes_for_categories_raise_no_doubt(
    forest, reference, declared
):
    monitor = Monitor(reference, forest, categorical=declared)
    doubts = monitor.explain(reference[:1], include=["doubts"]).doubts
    assert not [doubt for doubt in doubts if doubt.feature]
    assert monitor.flip(reference[:1], changeable=["departs", "month", "carrier"]).found
