"""Planted changes, whose best remedy and true gain are known."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

from firetower import Monitor
from firetower.contract.errors import InvalidInputError
from firetower.contract.results.remedies import Remedies
from tests.support.changed import HOURS, START, changed, hourly
from tests.support.monitored import TASKS, monitor_of, predictions


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


@pytest.mark.parametrize("task", TASKS)
def test_a_shift_of_inputs_alone_is_no_reason_to_act(task):
    table = predictions(task, 4000, shift=0.7)
    if task == "regression":  # its predictions have always been 0.2 too low
        table = table.with_columns(pl.col("label") - 0.2)
    found = monitor_of(task).remedies(table)
    assert (found.best.action, found.retrain.advised, found.lacks) == ("keep", False, [])
    assert found.summary.startswith("Keep the model")


def test_a_gain_that_is_large_but_unsure_is_named():
    found = monitor_of("binary").remedies(changed("binary", 4000, "Oslo").head(200))
    hope = max(found.options, key=lambda option: option.gain.value)
    assert (found.best.action, hope.relative_gain.value > 0.05) == ("keep", True)
    assert f"The likeliest, to {hope.name}, may gain" in found.summary


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("where", "action"), [("everywhere", "recalibrate"), ("Oslo", "retrain")])
def test_a_new_base_rate_is_recalibrated_and_a_changed_segment_retrained(task, where, action):
    table = hourly(pl.concat([predictions(task, 2000, 1), changed(task, 4000, where)]))
    found = monitor_of(task).remedies(table)
    assert found.best.action == action
    both = found.retrain.advised and action != "retrain"
    assert ("Retraining would pay too" in found.summary) == both
    assert abs((found.changed_at - START) / HOURS - 2000) < 200
    assert found.retrain.advised
    assert found.retrain.train_from == found.changed_at
    assert found.best.losses[0] is None
    assert found.best.losses[-1] < found.options[0].losses[-1]
    assert len(found.periods) == len(found.best.losses)
    assert Remedies.model_validate(found.to_dict()).to_dict() == found.to_dict()


def test_the_gain_of_recalibrating_is_that_of_the_true_probabilities():
    table = changed("binary", 8000, "everywhere")
    scores = table["score"].to_numpy()
    truth = np.square(expit(logit(scores) + 1.5) - scores).mean()
    found = monitor_of("binary").remedies(table)
    assert holds(found.best.gain, truth)
    assert holds(found.loss, np.square(scores - table["label"].to_numpy()).mean())


def test_what_a_better_learner_gains_is_no_reason_to_retrain():
    def table(rows, seed):
        rng = np.random.default_rng(seed)
        x, z, noise = rng.normal(size=(3, rows))
        return pl.DataFrame({"x": x, "z": z, "prediction": x, "label": x + z**2 - 1 + noise})

    found = Monitor(table(1500, 0), retrain_cost=1).remedies(table(12_000, 1))
    assert (found.best.action, found.retrain.advised) == ("keep", False)
    assert found.option("retrain").learner_gain.low > found.loss.value / 3


def test_ageing_that_the_reference_already_shows_is_not_put_down_to_the_learner():
    def table(rows, seed, drift):
        x, z, noise = np.random.default_rng(seed).normal(size=(3, rows))
        return pl.DataFrame({"x": x, "z": z, "prediction": x, "label": x + drift * (z > 0) + noise})

    found = Monitor(table(3000, 0, 1)).remedies(table(4000, 1, 4))
    # The model's excess error is 8 now, and was 0.5. The control alone would remove 3.5.
    assert found.option("retrain").gain.value == pytest.approx(7.5, abs=0.5)


def test_retraining_is_advised_once_the_loss_forgone_rivals_its_cost():
    table = changed("regression", 3000, "Oslo")
    # In Oslo the predictions are off by 3.2, where they always were by 0.2.
    truth = (3.2**2 - 0.2**2) * (table["city"] == "Oslo").sum()
    cheap, dear = (
        monitor_of("regression", retrain_cost=cost).remedies(table).retrain
        for cost in (truth, 3 * truth)
    )
    assert (cheap.advised, dear.advised) == (True, False)
    assert holds(cheap.forgone, truth)


@pytest.mark.parametrize(("rows", "too_few"), [(300, True), (6000, False)])
def test_rows_that_alone_would_give_a_worse_model_are_said_to_need_the_older_ones(rows, too_few):
    def table(rows, seed, shift):
        x = np.random.default_rng(seed).normal(size=(rows, 5))
        known = 3 * x[:, :3].sum(axis=1)
        columns = {"prediction": known, "label": known + x[:, 4] / 2 + shift * (x[:, 3] > 0)}
        return pl.DataFrame(x[:, :4]).with_columns(**columns)

    found = Monitor(table(2000, 0, 0)).remedies(table(rows, 1, 3))
    assert (found.best.action, found.retrain.needs_older_rows) == ("retrain", too_few)
    assert ("added to the model's training rows" in found.summary) == too_few


def test_weights_decide_whose_errors_count():
    table = changed("binary", 4000, "Oslo")
    table = table.with_columns(w=pl.when(pl.col("city") == "Oslo").then(0.001).otherwise(1.0))
    assert monitor_of("binary", weight="w").remedies(table).best.action == "keep"


def test_with_costs_the_threshold_moves_to_where_both_mistakes_cost_alike():
    table = predictions("binary", 8000)
    monitor = monitor_of("binary", costs={"false_positive": 1, "false_negative": 4})
    found, scores = monitor.remedies(table), table["score"].to_numpy()
    before, after = (np.where(scores >= cut, 1 - scores, 4 * scores).mean() for cut in (0.5, 0.2))
    assert (found.figure, found.best.action) == ("cost", "move_threshold")
    assert found.best.threshold == pytest.approx(0.2, abs=0.05)
    assert holds(found.best.gain, before - after)
    assert found.best.gains["error_rate"].high < 0


def test_prices_from_a_column_and_the_teams_own_metrics_agree_with_a_report():
    def table(rows, seed):
        return predictions("binary", rows, seed).with_columns(amount=pl.col("w") * 100)

    monitor = monitor_of(
        "binary",
        table(2000, 9),
        metadata=["amount"],
        costs={"false_positive": 30, "false_negative": "amount"},
        metrics={
            "spent": {
                "mean": "CASE WHEN decision = label THEN 0 WHEN label = 1 THEN amount ELSE 30 END"
            },
            "missed": {"ratio": ["label = 1 AND decision = 0", "label = 1"]},
            "size": {"mean": "amount"},
        },
    )
    live = table(4000, 0)
    found = monitor.remedies(live)
    best, tested = found.best, live.tail(found.test_rows)
    report = monitor.report(tested, checks=["costs", "metrics"])
    assert best.action == "move_threshold"
    assert found.loss.value == pytest.approx(report.costs.cost.value)
    assert best.metrics["spent"].value == pytest.approx(-best.gain.value)
    assert best.metrics.keys() == {"spent", "missed"}
    moved = tested.filter(label=1)["score"].lt(best.threshold).mean()
    assert best.metrics["missed"].value == pytest.approx(
        moved - report.metrics["missed"].value, abs=0.08
    )


def test_a_threshold_never_moves_to_where_label_if_hides_the_outcomes():
    table = predictions("binary", 4000)
    costs = {"false_positive": 1, "false_negative": 9}
    found = monitor_of("binary", costs=costs, label_if={"prediction": 1}).remedies(table)
    assert 0.5 <= found.option("move_threshold").threshold < 0.52
    assert "label_if" in found.warnings[0]


def test_an_earlier_version_is_judged_by_what_it_logged():
    good = predictions("regression", 2000)
    noise = np.random.default_rng(5).normal(size=2000)
    bad = good.with_columns(pl.col("prediction") + noise)
    found = monitor_of("regression").remedies(bad, earlier={"v1": good.reverse()})
    assert (found.best.action, found.best.version) == ("roll_back", "v1")
    assert holds(found.best.gain, 1.0)
    partly = monitor_of("regression").remedies(bad, earlier={"v1": good.head(900)})
    assert "90% of the test rows" in partly.skipped["roll_back"]
    with pytest.raises(InvalidInputError, match="at most 10 earlier"):
        monitor_of("regression").remedies(bad, earlier={f"v{n}": good for n in range(11)})


@pytest.mark.parametrize("form", ["ranks", "decisions"])
def test_a_model_without_probabilities_is_judged_by_its_error_rate(form):
    def logged(table):
        if form == "ranks":
            return table.with_columns(pl.col("score") * 1000)
        return table.with_columns(prediction=(pl.col("score") >= 0.5).cast(int)).drop("score")

    options = {"score_kind": "rank", "threshold": 500} if form == "ranks" else {}
    monitor = monitor_of("binary", logged(predictions("binary", 2000, 9)), **options)
    inverted = pl.when(pl.col("city") == "Oslo").then(1 - pl.col("label")).otherwise("label")
    found = monitor.remedies(logged(predictions("binary", 4000).with_columns(label=inverted)))
    assert (found.figure, found.best.action) == ("error_rate", "retrain")
    assert "probabilities" in found.skipped["recalibrate"]


def test_the_order_in_which_timed_rows_come_changes_nothing():
    table, monitor = hourly(changed("binary", 1500, "Oslo")), monitor_of("binary")
    shuffled = table.sample(fraction=1, shuffle=True, seed=0)
    assert monitor.remedies(shuffled).to_dict() == monitor.remedies(table).to_dict()
