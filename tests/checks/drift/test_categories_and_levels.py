"""What is no drift, in reports and for the detectors alike."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from firetower import Monitor

LEVELS = {
    "thirds": [1 / 7, 1 / 3, 2 / 3],
    "constant": [1 / 3],
    "nearly constant": [1 / 3] * 399 + [2 / 3],
    "small": [1 / 700, 1 / 300, 2 / 300],
    "skewed": [1 / 3, 2 / 3, 10_000 / 7],
    "many": np.arange(60) / 59,
    "with arithmetic noise": [1 / 3, 1 - 2 / 3, 0.1 + 0.2, 0.3, 6 / 7],
}
SPELLINGS = {
    "four decimals": lambda x: x.round(4),
    "float32": lambda x: x.astype(np.float32).astype(float),
    "six digits": lambda x: np.array([float(f"{value:g}") for value in x]),
}


def judged(reference, live):
    """The report's drift, and the incidents."""
    monitor, table = Monitor(pl.DataFrame({"x": reference})), pl.DataFrame({"x": live})
    return monitor.report(table, checks="drift").drift["x"], monitor.replay(table)


def towns(rng, categories, rows, power=1.0):
    shares = np.arange(1, categories + 1) ** -power
    return np.char.add("t", rng.choice(categories, rows, p=shares / shares.sum()).astype(str))


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1_000, 20_000])
@pytest.mark.parametrize("categories", [200, 1_000, 10_000])
def test_many_categories_drift_neither_from_themselves_nor_in_fresh_draws(categories, rows):
    rng = np.random.default_rng(categories + rows)
    reference = towns(rng, categories, rows)
    found, incidents = judged(reference, reference)
    assert (found.psi.value, found.drifted, incidents) == (pytest.approx(0), False, [])
    for _ in range(3):
        found, incidents = judged(towns(rng, categories, rows), towns(rng, categories, 8_000))
        assert (found.drifted, incidents) == (False, [])


def test_the_commonest_of_many_categories_are_so_partly_by_chance():
    rng = np.random.default_rng(0)
    for categories in [40, 200, 10_000] * 4:
        reference, live = (towns(rng, categories, rows, power=0.5) for rows in (1_000, 10_000))
        assert judged(reference, live)[1] == []


@pytest.mark.parametrize("categories", [200, 10_000])
@pytest.mark.parametrize("change", ["steeper", "a new one", "a rare one grows", "renamed"])
def test_a_real_change_among_many_categories_is_found(categories, change):
    rng = np.random.default_rng(1)
    reference = towns(rng, categories, 5_000)
    live = towns(rng, categories, 4_000, power=1.4 if change == "steeper" else 1.0).astype("U9")
    names, counts = np.unique(reference, return_counts=True)
    if change == "renamed":
        live = np.char.upper(live)
    elif change != "steeper":
        live[::6] = "new" if change == "a new one" else names[counts == 2][0]
    found, incidents = judged(reference, live)
    assert found.drifted
    assert found.psi.low > 0
    assert {incident.subject for incident in incidents} == {"x"}


@pytest.mark.parametrize("categories", [250, 260, 1_000])
def test_half_of_many_categories_vanishing_shows_however_they_are_pooled(categories):
    rng = np.random.default_rng(0)
    names = np.char.add("s", rng.permutation(categories).astype(str))
    reference, live = np.tile(names, 20), rng.choice(names[: categories // 2], 20 * categories)
    monitor = Monitor(pl.DataFrame({"x": reference}))
    found = monitor.report(pl.DataFrame({"x": live}), checks="drift").drift["x"]
    now = np.maximum((live == names[:, None]).mean(axis=1), 1e-4)
    assert found.psi.value == pytest.approx((now - 1 / categories) @ np.log(now * categories))
    assert found.drifted


@pytest.mark.parametrize("rows", [30, 500, 20_000])
def test_chance_among_many_weighted_categories_is_no_drift(rows):
    rng = np.random.default_rng(rows)

    def stores(count):
        store = rng.integers(0, 1_000, count)
        weights = np.where(store % 5, 1.0, 10.0)
        return pl.DataFrame({"x": np.char.add("s", store.astype(str)), "w": weights})

    for _ in range(5):
        found = Monitor(stores(4_000), weight="w").report(stores(rows), checks="drift").drift["x"]
        assert not found.drifted
        assert found.psi.low == 0


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("levels", LEVELS)
def test_rounded_levels_are_no_drift_whichever_side_is_rounded(levels, spelling):
    exact = np.random.default_rng(0).choice(LEVELS[levels], 2_000)
    rounded = SPELLINGS[spelling](exact)
    for found, incidents in (judged(exact, rounded), judged(rounded, exact)):
        assert (
            found.psi.value == found.ks.value == found.out_of_range_share.value == pytest.approx(0)
        )
        assert (found.drifted, incidents) == (False, [])


def test_a_rounded_stand_in_for_missing_values_is_no_drift():
    rng = np.random.default_rng(0)
    exact = np.where(rng.random(30_000) < 0.3, 1 / 30, rng.normal(size=30_000))
    for found, incidents in (judged(exact, exact.round(4)), judged(exact.round(4), exact)):
        assert found.ks.value < 0.001
        assert (found.drifted, incidents) == (False, [])


@pytest.mark.parametrize("column", ["ratio", "score"])
def test_rounded_levels_are_no_concept_drift(column):
    rng = np.random.default_rng(0)
    level = rng.integers(0, 12, 7_000)
    label = rng.random(len(level)) < np.resize([0.15, 0.85, 0.5], 12)[level]
    table = pl.DataFrame({"ratio": 0.5, "score": 0.5, "label": 1 * label})
    table = table.with_columns(pl.Series(column, (level + 1) / 13))
    rounded = table.with_columns(pl.col(column).round(4))
    for reference, live in ((table, rounded), (rounded, table)):
        monitor = Monitor(reference[:4_000])
        assert monitor.replay(live[4_000:]) == []
        found, expected = (monitor.report(one[4_000:]) for one in (live, reference))
        accuracy = expected.estimated_performance.accuracy.value
        assert found.estimated_performance.accuracy.value == pytest.approx(accuracy, abs=1e-4)


def test_the_few_scores_of_a_small_tree_may_be_logged_rounded():
    table = pl.DataFrame({"x": 1, "score": np.resize([1 / 7, 1 / 3, 2 / 3], 3_000)})
    found = Monitor(table).report(table.with_columns(pl.col("score").round(2))).score_drift
    assert (found.psi.value, found.drifted) == (pytest.approx(0), False)


@pytest.mark.parametrize(("levels", "moved"), [("thirds", 0.36), ("constant", 0.34)])
def test_a_level_that_really_moves_is_drift(levels, moved):
    exact = np.random.default_rng(0).choice(LEVELS[levels], 2_000)
    found, incidents = judged(exact, np.where(exact == 1 / 3, moved, exact))
    assert found.drifted
    assert found.ks.value == pytest.approx((exact == 1 / 3).mean())
    assert [incident.kind for incident in incidents] == ["data_drift"]


@pytest.mark.parametrize("shift", [0.004, -0.004])
def test_wasserstein_counts_even_a_move_that_passes_for_rounding(shift):
    rng = np.random.default_rng(0)
    reference, live = rng.choice(LEVELS["thirds"], (2, 2_000)) + np.array([[0], [shift]])
    expected = stats.wasserstein_distance(reference, live) / reference.std()
    assert judged(reference, live)[0].wasserstein.value == pytest.approx(expected)
