"""The scorecard, against exhaustive search, scikit-learn and SQL."""

from itertools import combinations, product

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from firetower import Monitor
from firetower.contract.results.xray import Challenger
from firetower.xray import scorecard
from firetower.xray.axes import cut_axis
from firetower.xray.challenger import challenger
from firetower.xray.scorecard import candidates, fit_scorecard
from firetower_service.cli.views.xray import show_xray
from tests.support.xrays import FEATURES, examined, patients


def fitted(table, labels, weights=None):
    """The model, its points by condition, and each row's total."""
    axes, codes = zip(*map(cut_axis, table.get_columns()), strict=True)
    codes, labels = np.stack(codes), np.asarray(labels, float)
    weights = np.ones_like(labels) if weights is None else weights
    model = fit_scorecard(candidates(axes, codes), codes, labels, weights)
    texts = [axes[axis].condition(bins) for axis, bins in model.conditions]
    return model, dict(zip(texts, model.points, strict=True)), model.totals(codes)


def flags(inputs):
    return pl.DataFrame(inputs.astype(float), [f"x{i}" for i in range(inputs.shape[1])])


def logistic(inputs, labels, weights=None):
    """scikit-learn's fit without a penalty, and its loss."""
    model = LogisticRegression(C=1e9, tol=1e-9).fit(inputs, labels, weights)
    return model, log_loss(labels, model.predict_proba(inputs), sample_weight=weights)


def test_a_planted_score_is_recovered_with_its_category_and_missing_value():
    random, rows = np.random.default_rng(0), 14_000
    age, income = random.integers(1, 9, rows), random.integers(1, 9, rows)
    ward, gap = random.choice(["a", "b", "c", "d"], rows), random.random(rows) < 0.2
    total = 2 * (age > 5) - (ward == "c") + 3 * gap + ((income <= 2) & ~gap)
    table = pl.DataFrame({"age": age * 1.0, "ward": ward, "income": np.where(gap, np.nan, income)})
    model, points, totals = fitted(table, random.random(rows) < expit(total - 2.0))
    # Income's three ranges can be written in several ways, which differ by a constant.
    assert len(set(totals - total)) == 1
    assert (len(points), points["age > 5"], points["ward = c"]) == (4, 2, -1)
    assert model.risk(totals) == pytest.approx(expit(total - 2.0), abs=0.02)
    assert model.possible_totals() == sorted(set(totals))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_conditions_and_points_are_those_of_exhaustive_search(seed, monkeypatch):
    monkeypatch.setattr(scorecard, "MOST_CONDITIONS", 2)
    random = np.random.default_rng(seed)
    inputs = random.random((3000, 6)) < 0.4
    # The best single condition is in no best pair, so only a swap finds that pair.
    inputs[:, 2] = (inputs[:, 0] | inputs[:, 1]) ^ (random.random(3000) < 0.03)
    labels = random.random(3000) < expit(inputs[:, :2] @ [2.0, 1.6] - 1.5)
    assert min(range(6), key=lambda one: logistic(inputs[:, [one]], labels)[1]) == 2
    pair = min(combinations(range(6), 2), key=lambda pair: logistic(inputs[:, pair], labels)[1])
    least = min(
        logistic(inputs[:, pair] @ np.array(points)[:, None], labels)[1]
        for points in product(range(1, 6), repeat=2)
    )
    model, _, totals = fitted(flags(inputs), labels)
    assert tuple(condition.axis for condition in model.conditions) == pair
    assert log_loss(labels, model.risk(totals)) == pytest.approx(least, abs=1e-6)


def test_weights_choose_the_conditions_and_the_risks_whatever_their_unit():
    random = np.random.default_rng(0)
    inputs, heavy = random.random((4000, 2)) < 0.5, random.random(4000) < 0.3
    labels = random.random(4000) < expit(2.0 * np.where(heavy, *inputs.T) - 1)
    weights = np.where(heavy, random.uniform(1, 3, 4000), 1e-3)
    model, points, totals = fitted(flags(inputs), labels, weights)
    assert points == {"x0 = 1": 1} == fitted(flags(inputs), labels, weights * 1e-200)[1]
    assert "x1 = 1" in fitted(flags(inputs), labels)[1]
    oracle = logistic(totals[:, None], labels, weights)[0]
    expected = oracle.intercept_[0], oracle.coef_[0, 0]
    assert (model.intercept, model.slope) == pytest.approx(expected, abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 3])
def test_the_score_is_small_calibrated_and_the_same_each_time(seed):
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(1500, 15))
    labels = random.random(1500) < expit(inputs @ random.normal(size=15) - seed)
    model, points, totals = fitted(flags(inputs), labels)
    assert len(points) == 10
    assert all(1 <= abs(each) <= 5 for each in points.values())
    assert model.slope > 0
    assert set(totals) <= set(model.possible_totals())
    assert model.risk(totals).mean() == pytest.approx(labels.mean(), abs=1e-4)
    assert fitted(flags(inputs), labels)[1] == points


@pytest.mark.slow
def test_the_best_of_many_useless_conditions_is_seldom_taken():
    random = np.random.default_rng(0)
    tables = (flags(random.normal(size=(500, 20))) for _ in range(20))
    assert sum(len(fitted(table, random.random(500) < 0.5)[1]) for table in tables) <= 8


def test_a_leak_gives_one_condition_and_finite_risks():
    inputs = np.random.default_rng(0).random((500, 3)) < 0.5
    model, points, _ = fitted(flags(inputs), inputs[:, 1])
    assert points == {"x1 = 1": 1}
    low, high = logit(model.risk(np.array([0, 1])))
    assert -12 < low < -4 < 4 < high < 12


def test_the_printed_card_gives_the_stated_figures_on_the_held_out_rows():
    table = patients(2000).with_columns(weight=1.0 + pl.int_range(2000) % 3)
    table = table.with_columns(dose=pl.when(pl.col("dose") < 1).then("dose"))
    context = examined(Monitor(table, features=FEATURES, weight="weight"))
    found = challenger(context)
    card, (deployed, *_, own) = found.scorecard, found.contenders
    total = pl.lit(0)
    for each in card.conditions:
        text = each.condition.replace("missing", "null")
        if each.feature == "ward":
            text = "{} {} '{}'".format(*text.split())
        total += each.points * pl.sql_expr(text).fill_null(False)
    assert {"ward", "dose"} < {each.feature for each in card.conditions}
    rows = table[context.split[1].rows].with_columns(total=total)
    area = roc_auc_score(rows["label"], rows["total"], sample_weight=rows["weight"])
    assert own.metrics["roc_auc"] == pytest.approx(area)
    assert own.difference.value == pytest.approx(area - deployed.metrics["roc_auc"])
    assert sum(line.rows for line in card.risks) == found.rows
    for line in card.risks:
        same = rows.filter(total=line.total)
        assert line.rows == len(same)
        if line.rows:
            assert line.observed == pytest.approx(np.average(same["label"], weights=same["weight"]))
        else:
            assert line.observed is None


@pytest.mark.slow
def test_the_terminal_shows_the_card_and_an_xray_stored_without_one(capsys):
    xray = Monitor(patients(600), features=FEATURES).xray()
    show_xray(xray)
    shown = capsys.readouterr().out
    assert all(each.condition in shown for each in xray.challenger.scorecard.conditions)
    assert "The scorecard" in xray.challenger.verdict
    stored = xray.challenger.to_dict()
    del stored["scorecard"], stored["contenders"][-1]
    show_xray(xray.model_copy(update={"challenger": Challenger.model_validate(stored)}))
    assert "Add the points" not in capsys.readouterr().out


def test_features_that_say_nothing_give_no_card():
    table = patients(1000).with_columns(label=pl.int_range(1000) % 2)
    found = challenger(examined(Monitor(table, features=["asthma", "ward"])))
    assert found.scorecard is None
    assert found.verdict.endswith("No condition predicts enough to make a scorecard.")


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_other_tasks_are_told_that_it_does_not_apply(task):
    classes = {name: name for name in ("high", "low", "other")}
    options = {"score": classes} if task == "multiclass" else {}
    found = challenger(examined(Monitor(patients(300, task=task), features=FEATURES, **options)))
    assert found.scorecard is None
    assert [each.name for each in found.contenders] == ["deployed", "additive", "tree"]
    assert found.verdict.endswith("A scorecard applies only to a model of two classes.")
