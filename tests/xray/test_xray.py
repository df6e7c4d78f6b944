"""Whole X-rays of every kind of model, and edits of them."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.tree import DecisionTreeClassifier

from firetower import Monitor
from firetower.contract.errors import InvalidInputError
from firetower.contract.results.xray import Edit
from firetower.xray import sample
from firetower.xray.compute import xray_reference
from firetower.xray.record import Record
from tests.support.xrays import FEATURES, monitor_of, patients, trained

CLASSES = {name: name for name in ("high", "low", "other")}


def strict_json(result):
    return json.dumps(result.model_dump(), allow_nan=False, default=str)


@pytest.fixture(scope="module")
def record():
    table = patients(3000).with_columns(score=patients(3000, asthma=-1.2)["score"])
    return xray_reference(Monitor(table, features=FEATURES, groups=["sex"]).baseline)


@pytest.fixture
def xray(record):
    return record.xray.edited_by(record.try_edit)


@pytest.mark.slow
def test_scores_alone_give_a_surrogates_view_and_name_what_the_rest_needs(xray):
    assert xray.importance.source == xray.interactions.source == "surrogate"
    assert "those of a surrogate" in xray.warnings[0]
    assert xray.importance.features[-1].feature == "noise"
    assert xray.dependence[0].feature == xray.importance.features[0].feature
    assert set(xray.skipped) == {"direction", "ordered_codes"}
    assert "trees" in xray.skipped["ordered_codes"]
    assert [shape.feature for shape in xray.additive.shapes if any(shape.parts)] == ["asthma"]


def test_scores_that_no_surrogate_follows_give_an_additive_view():
    table = patients(400).with_columns(pl.col("score").shuffle(seed=0))
    xray = Monitor(table.drop("label"), features=FEATURES).xray()
    assert xray.importance.source == "additive"
    assert xray.dependence == []
    assert "The surrogate is not used" in xray.warnings[0]


def test_the_challenger_beats_a_faulty_model(xray):
    deployed, additive, tree, _ = xray.challenger.contenders
    assert additive.difference.low > 0
    assert additive.metrics["roc_auc"] > tree.metrics["roc_auc"] > 0.65
    assert additive.difference.value == additive.metrics["roc_auc"] - deployed.metrics["roc_auc"]
    assert "additive model does better" in xray.challenger.verdict


def test_the_small_trees_rules_mean_what_they_say(xray):
    table, reached = patients(3000), 0
    for rule in xray.challenger.rules:
        clauses = []
        for text in rule.rule.split(" and "):
            words = text.split()
            if len(words) == 5:
                text = f"{words[2]} > {words[0]} and {words[2]} <= {words[4]}"
            clauses.append(f"ward {words[1]} '{words[2]}'" if words[0] == "ward" else text)
        labels = table.filter(pl.sql_expr(" and ".join(clauses)))["label"]
        assert labels.mean() == pytest.approx(rule.prediction, abs=0.08)
        reached += len(labels)
    assert reached == len(table)


def test_mending_a_reversed_effect_raises_accuracy_in_every_group(xray):
    result = xray.try_edit(monotone={"asthma": "increasing"})
    (shape,) = result.shapes
    assert shape.before[0] > shape.before[1]
    assert shape.after == pytest.approx([0, 0], abs=1e-6)
    assert result.overall.after["roc_auc"] > result.overall.before["roc_auc"] + 0.03
    assert [group.group for group in result.groups] == ["f", "m"]
    assert all(group.change.value > 0 for group in result.groups)
    mean = sum(group.change.value * group.rows for group in result.groups) / result.overall.rows
    assert result.overall.change.value == pytest.approx(mean)


def test_dropping_terms(xray):
    assert xray.try_edit(drop="dose", twin="outcomes").overall.change.high < 0
    assert xray.try_edit(drop="noise").overall.change.value == pytest.approx(0, abs=0.005)
    assert xray.try_edit(drop=FEATURES).overall.after["roc_auc"] == pytest.approx(0.5)
    pair = next(pair for pair in xray.additive.pairs if pair.twin == "scores")
    assert xray.try_edit(drop=" & ".join(pair.features[::-1])).dropped == [
        " & ".join(pair.features)
    ]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({}, "needs a term"),
        ({"drop": "doze"}, "dose"),
        ({"monotone": {"ward": "increasing"}}, "no order"),
        ({"monotone": {"age": "up"}}, "increasing"),
        ({"drop": "age", "monotone": {"age": "increasing"}}, "both"),
    ],
)
def test_an_impossible_edit_says_why(xray, edit, message):
    with pytest.raises(InvalidInputError, match=message):
        xray.try_edit(**edit)


def test_a_stored_xray_gives_the_same_edits(record):
    edit = Edit(drop=["ward"], monotone={"age": "decreasing"})
    stored = Record.from_bytes(record.to_bytes())
    assert stored.xray.to_dict() == record.xray.to_dict()
    assert stored.try_edit(edit) == record.try_edit(edit)


@pytest.mark.slow
def test_the_store_loads_no_learning_library():
    code = "import sys, firetower.store; print({'interpret', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("directions", "message"),
    [
        ({"astma": "increasing"}, "asthma"),
        ({"ward": "increasing"}, "no order"),
        ({"age": "increasing:high"}, "classes"),
    ],
)
def test_a_direction_that_cannot_be_checked_is_refused(directions, message):
    with pytest.raises(InvalidInputError, match=message):
        Monitor(patients(200), features=FEATURES, directions=directions)


def test_weights_decide_whose_shape_is_shown():
    halves = [
        patients(800, seed, "regression", asthma=effect) for seed, effect in ((1, 2), (2, -2))
    ]
    table = pl.concat(halves).with_columns(w=np.repeat([9.0, 1.0], 800))
    shapes = Monitor(table, features=FEATURES, weight="w").xray().additive.shapes
    shape = next(shape for shape in shapes if shape.feature == "asthma")
    assert np.diff(shape.outcomes.values) == pytest.approx(0.9 * 2 - 0.1 * 2, abs=0.25)


def test_a_period_leaves_out_labels_that_are_not_complete():
    days = np.datetime64("2025-01-01") + np.arange(600) // 6
    table = patients(600).with_columns(timestamp=days)
    monitor = Monitor(patients(200), features=FEATURES, label_delay="30d", default_label=0)
    stages = []
    xray = monitor.xray(
        table, start="2025-01-11", now="2025-04-11", progress=lambda *at: stages.append(at)
    )
    assert (xray.source, xray.rows, xray.labelled_rows) == ("logged", 540, 360)
    assert stages == sorted(stages)
    assert len(stages) > 5
    with pytest.raises(InvalidInputError, match="no predictions"):
        monitor.xray(table, start="2030-01-01")


def awkward(table):
    gaps = pl.when(pl.col("noise") > 0.2)
    return table.with_columns(
        gaps.then("age"),
        gaps.then("ward"),
        dose=gaps.then("dose").otherwise(float("inf")),
        **{
            "*": pl.lit(1.0),
            "^a$": pl.lit(None, pl.Float64),
            "day": pl.date(2024, 1, 1 + pl.int_range(pl.len()) % 28),
        },
    )


SHAPES_OF_TABLE = {
    "no labels": (patients(300).drop("label"), {}, "challenger"),
    "no scores": (patients(300).drop("score"), {}, "importance"),
    "few rows": (patients(40), {}, "additive"),
    "one class": (patients(300).with_columns(label=0), {"classes": [0, 1]}, "challenger"),
    "one positive": (patients(300).with_columns(label=pl.int_range(300) == 7), {}, "ordered_codes"),
    "constant score": (patients(300).with_columns(score=0.0), {}, "dependence"),
    "rank": (patients(300).with_columns(pl.col("score") * 900), {"score_kind": "rank"}, "proxy"),
    "decisions": (
        patients(300).with_columns(prediction=pl.col("score") > 0.5).drop("score"),
        {},
        "proxy",
    ),
    "classes": (patients(300, task="multiclass"), {"score": CLASSES}, "ordered_codes"),
    "an absent class": (
        patients(400, task="multiclass").filter(pl.col("label") != "low"),
        {"score": CLASSES},
        "ordered_codes",
    ),
    "one feature": (patients(300), {"features": ["ward"]}, "dependence"),
    "awkward": (awkward(patients(300)), {"features": [*FEATURES, "*", "^a$", "day"]}, "proxy"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES_OF_TABLE)
def test_any_table_gives_finite_figures_and_says_what_is_missing(name):
    table, options, lacking = SHAPES_OF_TABLE[name]
    record = xray_reference(Monitor(table, **{"features": FEATURES, **options}).baseline)
    assert record.xray.skipped[lacking].startswith("It needs")
    assert strict_json(Record.from_bytes(record.to_bytes()).xray) == strict_json(record.xray)


def test_a_model_that_never_splits():
    table = patients(300).select("age", "label")
    stump = DecisionTreeClassifier(min_samples_leaf=500).fit(
        table[:200, :1].to_pandas(), table["label"][:200]
    )
    xray = Monitor(table, stump).xray()
    assert (xray.dependence, xray.interactions.pairs, xray.audit) == ([], [], [])
    strict_json(xray)


@pytest.mark.slow
def test_wide_tables_and_many_classes_stay_bounded(monkeypatch):
    monkeypatch.setattr(sample, "_MOST_DRAWN_VALUES", 200_000)
    random = np.random.default_rng(0)
    table = pl.DataFrame(random.random((1500, 300)), [f"x{i}" for i in range(300)], orient="row")
    table = table.with_columns(label=pl.format("c{}", (pl.col("x299") * 12).cast(int)))
    forest = trained(table.head(500), table.columns[:-1], trees=3)
    xray = monitor_of(table.tail(1000), forest, features=table.columns[:-1]).xray()
    assert xray.rows < 700
    assert len(xray.importance.features) == 100
    assert xray.importance.features[0].feature == xray.additive.shapes[0].feature == "x299"
    assert len(xray.additive.shapes) == 20 * 4
    assert xray.try_edit(drop="x299").overall.change.high < 0


@pytest.mark.slow
def test_names_that_polars_would_take_for_selectors_change_nothing():
    def figures(names):
        table = patients(900).rename(names)
        features = [names.get(name, name) for name in FEATURES]
        forest = trained(table.head(500), features, trees=3)
        group = names.get("sex", "sex")
        xray = monitor_of(table.tail(400), forest, features=features, groups=[group]).xray()
        return (
            [curve.average for curve in xray.dependence],
            [shape.scores for shape in xray.additive.shapes],
            [feature.permutation for feature in xray.importance.features],
            [effect.change for effect in xray.try_edit(drop=features[3]).groups],
        )

    assert figures({"ward": "^r$", "age": "*", "sex": "^s$"}) == figures({})
