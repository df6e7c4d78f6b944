"""The gate on tables, where the truth about both versions is known."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from scipy import special
from sklearn.metrics import balanced_accuracy_score, roc_auc_score, root_mean_squared_error

from benchmarks.gate import passes_with_the_rows_asked_for
from benchmarks.gate_trials import CLASSES, TASKS, verdict, versions
from firetower import Monitor
from firetower.contract.errors import InvalidInputError

SCORE = pl.col("score")
APPROVALS = {"name": "approvals", "metric": "decision_shares.0", "below": 0.8}


def named(found, name):
    return next(one for one in found.criteria if one.name == name)


def blocking(found):
    return {one.name: one.outcome for one in found.criteria if one.blocks}


def shuffled(table, first=0):
    outputs = pl.selectors.starts_with("score", "prediction")
    return pl.concat([table.head(first), table.slice(first).with_columns(outputs.shuffle(1))])


def shifted(by):
    return (SCORE / (1 - SCORE)).log().add(by).map_batches(special.expit, pl.Float64).alias("score")


def decided(task, table):
    """With decisions and no scores."""
    scores = table.select(pl.selectors.starts_with("score"))
    decisions = (
        (scores["score"] > 0.2).cast(int)
        if task == "binary"
        else pl.Series(CLASSES).gather(scores.to_numpy().argmax(axis=1))
    )
    return table.drop(scores.columns).with_columns(prediction=decisions)


@pytest.fixture(scope="module")
def pair():
    return versions("binary", 8000, 0)


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_an_equal_version_passes_and_a_shuffled_one_fails(task):
    a, b = versions(task, 8000, 0)
    assert verdict(task, a, b)
    found = verdict(task, a, shuffled(b))
    assert not found
    assert blocking(found)["performance"] == "failed"
    assert found.rows_needed is None


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_without_scores_it_judges_balanced_accuracy(task):
    a, b = (decided(task, table) for table in versions(task, 20_000, 0))
    found = verdict(task, a, b)
    own = named(found, "performance")
    assert found.passed
    assert own.b.value == pytest.approx(balanced_accuracy_score(b["label"], b["prediction"]))
    assert blocking(verdict(task, a, shuffled(b)))["performance"] == "failed"


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_figures_are_weighted_as_in_scikit_learn(task):
    weights = np.random.default_rng(0).integers(1, 6, 3000)
    a, b = (table.with_columns(w=weights) for table in versions(task, 3000, 0, noise=0.5))
    metric, output = (
        (roc_auc_score, "score") if task == "binary" else (root_mean_squared_error, "prediction")
    )
    before, after = (metric(t["label"], t[output], sample_weight=weights) for t in (a, b))
    own = named(verdict(task, a, b, weight="w"), "performance")
    assert own.difference.value == pytest.approx(after - before, abs=2e-4)
    assert own.limit == pytest.approx(0.01 if task == "binary" else 0.02 * before)


def test_the_margin_decides_and_without_one_only_a_better_version_passes():
    a, b = versions("regression", 8000, 0, noise=0.46)
    assert not verdict("regression", a, b)
    assert verdict("regression", a, b, margin=0.1)
    assert verdict("regression", b, a, margin=0)
    assert not verdict("regression", *versions("regression", 8000, 0), margin=0)


def test_too_few_rows_fail_and_say_how_many_more_are_needed():
    found = verdict("binary", *versions("binary", 300, 0))
    assert blocking(found) == {"performance": "inconclusive"}
    assert f"about {found.rows_needed:,} more labelled rows" in found.reasons[0]


@pytest.mark.slow
def test_equal_versions_mostly_pass_with_the_rows_that_it_asks_for():
    passed, asked = passes_with_the_rows_asked_for("binary", trials=25)
    assert asked >= 10
    assert passed >= 0.8 * asked


@pytest.mark.parametrize("rows", [0, 1, 2, 30])
@pytest.mark.parametrize("task", TASKS)
def test_a_handful_of_labels_pass_nothing_and_ask_for_more(task, rows):
    a, _ = versions(task, 400, 0)
    a = a.with_columns(pl.when(pl.int_range(400) < rows).then("label"))
    found = verdict(task, a, a)
    assert blocking(found) == {"performance": "inconclusive"}
    assert found.rows_needed >= 100 - rows


def test_a_fault_of_the_latest_rows_is_not_diluted():
    a, b = versions("binary", 20_000, 0)
    assert blocking(verdict("binary", a, shuffled(b, 19_700)))["recent performance"] == "failed"


def test_the_same_ranking_with_broken_probabilities_or_decisions_fails(pair):
    a, b = pair
    found = blocking(verdict("binary", a, b.with_columns(SCORE / 10)))
    assert "performance" not in found
    assert found["calibration"] == found["decisions"] == "failed"


def test_a_wider_gap_between_groups_fails_and_an_inherited_one_does_not(pair):
    a, b = (t.with_columns(shifted(0.5 * (pl.col("sex") == "M"))) for t in pair)
    assert verdict("binary", a, b)
    assert blocking(verdict("binary", pair[0], b))["fairness: sex"] == "failed"


def test_a_version_may_not_leave_out_the_rows_that_are_hard(pair):
    a, b = pair
    assert verdict("binary", a, b.sample(fraction=0.8, seed=0))
    assert "coverage" in blocking(verdict("binary", a, b.filter(pl.col("x").abs() > 0.3)))


def test_rules_are_judged_on_the_new_version_in_their_segment(pair):
    a, b = pair
    men = APPROVALS | {"name": "men", "below": 0.91, "where": {"sex": "M"}}
    found = verdict("binary", a, b, rules=[APPROVALS, men])
    assert blocking(found) == {"rule: men": "failed"}
    expected = (b.filter(sex="M")["score"] < 0.5).mean()
    assert named(found, "rule: men").b.value == pytest.approx(expected)


def test_a_rule_on_a_teams_own_metric(pair):
    a, b = pair
    options = {
        "metrics": {"exposure": {"mean": "score * abs(x)"}},
        "rules": [{"name": "exposure", "metric": "metrics.exposure", "above": 0.1}],
    }
    own = named(verdict("binary", a, b, **options), "rule: exposure")
    assert own.outcome == "failed"
    assert own.b.value == pytest.approx((b["score"] * b["x"].abs()).mean())


@pytest.mark.parametrize("price", [5, "amount"])
def test_costs_judge_the_decisions(pair, price):
    a, b = (t.with_columns(amount=5 + pl.col("id") % 3) for t in pair)
    b = b.with_columns(shifted(-0.3))
    costs = {"false_positive": 1, "false_negative": price}
    own = named(verdict("binary", a, b, costs=costs, metadata=["amount"]), "decisions")
    missed = b.select((SCORE < 0.5) * pl.col("label") * (pl.col(price) if price != 5 else 5))
    alarms = ((b["score"] >= 0.5) & (b["label"] == 0)).mean()
    assert (own.figure, own.outcome) == ("cost", "failed")
    assert own.b.value == pytest.approx(missed.mean().item() + alarms)


def test_a_rule_on_a_sum_is_of_one_window(pair):
    options = {
        "metrics": {"expected": {"sum": "score"}},
        "rules": [{"name": "day", "metric": "metrics.expected", "above": 500, "window": "1d"}],
    }
    own = named(verdict("binary", *pair, **options), "rule: day")
    assert own.outcome == "passed"
    assert own.b.value == pytest.approx(pair[1]["score"].mean() * 1440, rel=1e-3)


def test_a_rule_on_hardly_any_rows_is_too_little_evidence(pair):
    rule = APPROVALS | {"where": {"race": "f", "sex": "F"}}
    assert blocking(verdict("binary", *pair, rules=[rule])) == {"rule: approvals": "inconclusive"}


def test_rows_younger_than_the_label_delay_are_left_out(pair):
    """Unless none of their labels is missing."""
    now = datetime.fromtimestamp(pair[0]["timestamp"][6000] + 30 * 86_400, UTC)

    def rows(kept):
        a, b = (table.with_columns(pl.when(kept).then("label")) for table in pair)
        return Monitor(a, features=["x"], label_delay="30d").verdict(b, now=now).labelled_rows

    assert 6000 <= rows((pl.col("id") < 6000) | (pl.col("label") == 1)) < 6010
    assert rows(pl.col("id") < 7000) == 7000
    assert rows(True) == 8000


def test_outcomes_that_label_if_hides_are_not_filled_in(pair):
    a, b = (t.with_columns(prediction=(SCORE > 0.4).cast(int)) for t in pair)
    seen = a["prediction"] == 0
    a, b = (t.with_columns(pl.when(seen & (pl.col("label") == 1)).then("label")) for t in (a, b))
    options = {"label_if": {"prediction": 0}, "default_label": 0, "label_delay": "1d"}
    assert verdict("binary", a, b, **options).labelled_rows == seen.sum()


def test_a_version_that_approves_what_no_label_can_show_is_stopped(pair):
    a, b = (decided("binary", table) for table in pair)
    found = verdict("binary", a, b.with_columns(prediction=0), label_if={"prediction": 0})
    assert blocking(found)["decisions"] == "inconclusive"


@pytest.mark.slow
def test_tables_are_paired_only_where_they_hold_the_same_rows(pair):
    a, b = pair
    assert verdict("binary", a, b.reverse()).paired
    assert verdict("binary", a.drop("id"), b.drop("id")).paired
    other = versions("binary", 8000, 1)[1]
    assert not verdict("binary", a, other).paired
    assert blocking(verdict("binary", a, shuffled(other)))["performance"] == "failed"


@pytest.mark.parametrize(
    "given", [{"margin": -0.1}, {"margin": 2}, {"margin": np.nan}, {"rows": 5}]
)
def test_bad_options_are_refused(pair, given):
    with pytest.raises(InvalidInputError, match=next(iter(given))):
        Monitor(pair[0].head(200)).verdict(pair[1], **given)


def test_files_are_paired_though_one_spells_its_ids_as_floats(pair):
    old, new = (table.with_columns(id=pl.int_range(pl.len()).cast(str)) for table in pair)
    assert Monitor(old).verdict(new.with_columns(pl.col("id") + ".0")).paired
