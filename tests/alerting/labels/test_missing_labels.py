"""Labels that are late, sampled or selected, without `label_delay`, as workers meet them."""

from functools import cache

import numpy as np
import polars as pl
import pytest

from firetower import Monitor
from firetower.checks.registry import DETECTORS
from firetower.tables.values.microseconds import DAY, MINUTE
from tests.support.monitored import TASKS, monitor_of, predictions
from tests.support.traffic import ROW, START, Worker, changed, of_kind, scores, traffic

SECONDS, DAILY, ROWS, CHANGE = 86_400, 288, 5_000, 3_000
TIME, LABEL = pl.col("timestamp"), pl.col("label")
CHANCE = pl.lit(pl.Series(np.random.default_rng(0).random(ROWS)))
LAG = pl.lit(pl.Series(np.random.default_rng(1).exponential(SECONDS / 4, ROWS).astype(int)))
PROMPT = TIME + 60


def scored(rows, seed):
    table = traffic(rows, seed, seconds=SECONDS // DAILY)
    return table.select("id", "timestamp", "income", "label", score=scores(table))


@cache
def monitor():
    return Monitor(scored(6_000, 999).drop("timestamp"))


def worker_of(table, known_at):
    labels = table.select("id", "label", labelled_at=known_at).drop_nulls()
    detectors = [each for each in DETECTORS if each.name == "concept_drift"]
    return Worker(monitor(), table.drop("label"), labels, detectors=detectors)


def first_drift(table, known_at):
    """The rows that had been logged when it opened, and the worker."""
    worker = worker_of(table, known_at)
    for rows in range(250, len(table) + 1, 250):
        worker.now = worker.times[rows - 1]
        if of_kind(worker.log(rows), "concept_drift"):
            return rows, worker
    return None, worker


def flipped():
    return changed(scored(ROWS, 1), CHANGE, label=1 - LABEL)


@pytest.mark.parametrize(
    ("known_at", "within"),
    [
        pytest.param(pl.when(CHANCE > 0.01).then(PROMPT), 250, id="1% never"),
        pytest.param(pl.when(CHANCE > 0.5).then(PROMPT), 250, id="half never"),
        pytest.param(pl.when(CHANCE > 0.9).then(PROMPT), 1_500, id="a sample"),
        pytest.param(pl.when((CHANCE > 0.5) | (ROW < 1_000)).then(PROMPT), 500, id="fewer"),
        pytest.param(pl.when(~ROW.is_between(500, 2_500)).then(PROMPT), 250, id="an outage"),
        pytest.param(pl.when(CHANCE > 0.3).then(TIME + LAG), 750, id="out of order"),
        pytest.param(pl.when(CHANCE > 0.3).then((TIME // SECONDS + 1) * SECONDS), 750, id="daily"),
        pytest.param(pl.when(CHANCE > 0.2).then(PROMPT + SECONDS * LABEL), 750, id="a slow class"),
    ],
)
@pytest.mark.exhaustive(but="half never")
def test_the_labels_that_have_come_are_judged(known_at, within):
    rows, _ = first_drift(flipped(), known_at)
    assert CHANGE < rows <= CHANGE + within


@pytest.mark.slow
@pytest.mark.parametrize("outcome", [0, 1])
@pytest.mark.parametrize(("share", "start"), [(1, 0), (1, 2_000), (0.5, 0), (0.5, 2_000)])
def test_labels_that_are_missing_by_outcome_open_nothing(outcome, share, start):
    lost = (outcome == LABEL) & (share >= CHANCE) & (start <= ROW)
    rows, worker = first_drift(scored(ROWS, 2), pl.when(~lost).then(PROMPT))
    assert rows is None
    assert not of_kind(worker.turn(after=31 * DAY) + worker.turn(11 * MINUTE), "concept_drift")
    status = worker.engine.statuses()["concept_drift"]
    assert status.pending_rows < 200
    assert f"depend on the outcome: too few labels of class {outcome}" in status.reason


def half_labelled(seed, rows):
    """`luck` is for choosing rows, whatever their labels and whether those come."""
    table, (comes, luck) = scored(rows, seed), np.random.default_rng([seed, 1]).random((2, rows))
    return table.with_columns(comes=comes < 0.5, luck=luck)


@pytest.mark.slow
@pytest.mark.parametrize(("outcome", "share"), [(0, 1), (1, 1), (0, 0.25), (1, 0.25)])
@pytest.mark.exhaustive(but="1-1")
def test_a_class_that_stops_where_half_never_came_is_named_and_is_no_drift(outcome, share):
    lost = (outcome == LABEL) & (pl.col("luck") < share) & (ROW >= CHANGE)
    # A quarter biases the labels by little more than the tolerance, which takes long to show.
    rows = ROWS if share == 1 else 3 * ROWS
    for seed in range(10, 22):
        table = half_labelled(seed, rows).with_columns(pl.when(pl.col("comes") & ~lost).then(LABEL))
        replay = monitor().replay(table.drop("comes", "luck"))
        assert not of_kind(replay, "concept_drift")
        assert f"too few labels of class {outcome}" in replay.detectors["concept_drift"].reason


@pytest.mark.slow
@pytest.mark.parametrize("outcome", [0, 1])
def test_a_change_that_resembles_a_stopped_class_is_found_as_soon(outcome):
    """As soon as where the unlabelled rows were never logged, so that nothing is suspected."""
    turned = pl.when(pl.col("luck") < 0.4).then(outcome).otherwise(LABEL)
    ratios = []
    for seed in range(10, 15):
        table = changed(half_labelled(seed, ROWS), CHANGE, label=turned)
        rows, _ = first_drift(table, pl.when("comes").then(PROMPT))
        labelled, _ = first_drift(table.filter("comes"), PROMPT)
        assert rows > CHANGE
        ratios.append(
            table["comes"][CHANGE:rows].sum() / (labelled - table["comes"][:CHANGE].sum())
        )
    assert np.median(ratios) <= 1.25


def test_the_wait_follows_how_late_labels_have_lately_been():
    """A third of the labels take two days at first, and later never come."""
    slow = pl.when(ROW < 1_000).then(PROMPT + 2 * SECONDS)
    known_at = pl.when(CHANCE > 1 / 3).then(PROMPT).otherwise(slow)
    for rows, least, most in ((1_500, 2 * DAILY - 100, 3 * DAILY + 100), (ROWS, 0, 150)):
        _, worker = first_drift(scored(ROWS, 3).with_columns(at=known_at)[:rows], "at")
        assert least <= worker.engine.statuses()["concept_drift"].pending_rows <= most


def test_the_old_labels_of_a_backfill_teach_no_lateness():
    table = flipped().with_columns(TIME - 365 * SECONDS * ROW.is_between(2_610, 2_700))
    rows, _ = first_drift(table, pl.when(CHANCE > 0.5).then(PROMPT))
    assert CHANGE < rows <= CHANGE + 500


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.01, 0.5])
def test_streaming_and_a_replay_agree(share):
    table, known_at = flipped(), pl.when(share < CHANCE).then(PROMPT)
    labels = table.select("id", "label", labelled_at=known_at).drop_nulls()
    (replayed,) = of_kind(monitor().replay(table.drop("label"), labels), "concept_drift")
    _, worker = first_drift(table, known_at)
    worker.now = START * 10**6 + 99 * DAY
    assert of_kind(worker.finish(), "concept_drift") == [replayed]


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("by_outcome", [False, True])
def test_every_task_tells_selection_from_a_sample(task, by_outcome):
    table = predictions(task, 2_000, seed=5)
    lowest = LABEL.rank("max") <= 0.6 * pl.len() if task == "regression" else LABEL.min() == LABEL
    comes = ~lowest if by_outcome else CHANCE.head(2_000) < 0.5
    replay = monitor_of(task).replay(table.with_columns(pl.when(comes).then(LABEL)))
    assert not of_kind(replay, "concept_drift")
    status = replay.detectors["concept_drift"]
    assert status.state == ("waiting" if by_outcome else "watching")
    if by_outcome:
        scarce = "with low values" if task == "regression" else f"of class {table['label'].min()}"
        assert f"too few labels {scarce}" in status.reason


@pytest.mark.slow
@pytest.mark.parametrize("joined_first", [0, 1])
def test_the_rest_of_a_delivery_counts_though_the_next_one_overtook_it(joined_first):
    """Labels that preceded their predictions may be joined in parts, under the same clock."""
    whole, worker = worker_of(flipped(), PROMPT), worker_of(flipped(), PROMPT)
    late = worker.labels.clear()
    for number, batch in enumerate(worker.labels.iter_slices(1_000), 1):
        worker.stored.length = 1_000 * number
        early = batch.filter(ROW % 3 == 0)
        for part in (early[:joined_first], early[joined_first:], late):
            worker.stored.deliver(part)
            worker.stored.label_clock = early["labelled_at"].max()
            worker.turn()
        late = batch.filter(ROW % 3 > 0)
    worker.stored.deliver(late)
    (found,), (expected,) = (
        of_kind(each, "concept_drift") for each in (worker.turn(DAY // 24), whole.finish())
    )
    assert (found.opened_at, found.evidence) == (expected.opened_at, expected.evidence)


def test_a_delivery_under_way_is_awaited_though_many_complete_rows_are_read_with_it():
    worker = worker_of(scored(3_200, 1), PROMPT)
    worker.stored.length = 3_200
    worker.stored.deliver(worker.labels.filter((ROW < 3_000) | (ROW % 3 == 0)))
    worker.turn()
    assert worker.engine.statuses()["concept_drift"].pending_rows == 200
